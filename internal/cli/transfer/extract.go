package transfer

import (
	"archive/tar"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
)

// ExtractArchive extracts the file or directory name from the archive in r to target. It writes nothing outside target,
// and creates no link that resolves outside it. It returns the entries that it skipped as unsafe. A target that ends in
// a separator never becomes a file.
func ExtractArchive(r io.Reader, name, target string) (skipped []string, err error) {
	archive := tar.NewReader(io.MultiReader(r, truncationGuard{}))
	first, err := archive.Next()
	if err != nil {
		return nil, fmt.Errorf("failed to read the archive: %w", err)
	}
	if path.Clean(first.Name) != name || first.Typeflag != tar.TypeReg && first.Typeflag != tar.TypeDir {
		return nil, fmt.Errorf("%s is not a file or a directory", name)
	}
	if first.Typeflag == tar.TypeReg {
		return nil, extractSingleFile(archive, first, target)
	}
	if err := os.Mkdir(target, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	root, err := os.OpenRoot(target)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	e := extractor{root: root, rootName: name, directories: map[string]bool{".": true}}
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return skipped, nil
		}
		if err == nil {
			err = e.extractEntry(archive, header)
		}
		if errors.Is(err, errUnsafe) {
			skipped = append(skipped, header.Name)
		} else if err != nil {
			return skipped, err
		}
	}
}

// truncationGuard is a reader that always fails. It follows the archive, and so is reached only if the end-of-archive
// marker is missing. The tar reader accepts an archive that ends between two entries, and an exec stream ends without
// an error when its node fails.
type truncationGuard struct{}

func (truncationGuard) Read([]byte) (int, error) { return 0, errors.New("the archive is truncated") }

func extractSingleFile(content io.Reader, header *tar.Header, target string) error {
	root, err := os.OpenRoot(filepath.Dir(target))
	if err != nil {
		return err
	}
	defer root.Close()
	return extractor{root: root}.writeFile(filepath.Base(target), header, content)
}

var errUnsafe = errors.New("unsafe entry")

type extractor struct {
	root     *os.Root
	rootName string
	// directories holds the paths that are known to be directories and not links, so that the depth of an entry in
	// one can be read from its name.
	directories map[string]bool
}

// resolveEntryPath returns the path, relative to the target, of the entry name.
func (e extractor) resolveEntryPath(name string) (string, error) {
	relativePath, inside := strings.CutPrefix(path.Clean(name), e.rootName+"/")
	if strings.Contains(relativePath, `\`) {
		return "", errUnsafe // On Windows it would be a separator.
	}
	if !inside && e.rootName != "." || !filepath.IsLocal(relativePath) || !e.directories[path.Dir(relativePath)] {
		return "", fmt.Errorf("the archive contains %s, which is not in a directory of %s", name, e.rootName)
	}
	return relativePath, nil
}

func (e extractor) extractEntry(content io.Reader, header *tar.Header) error {
	name, err := e.resolveEntryPath(header.Name)
	if err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeDir:
		return e.makeDirectory(name)
	case tar.TypeReg:
		return e.writeFile(name, header, content)
	case tar.TypeSymlink:
		if !isLocalSymlink(name, header.Linkname) {
			return errUnsafe
		}
		return e.replaceAtomically(name, func(temporaryName string) error { return e.root.Symlink(header.Linkname, temporaryName) })
	case tar.TypeLink:
		original, err := e.resolveEntryPath(header.Linkname)
		if err != nil {
			return err
		}
		// A hard link to a symbolic link could be at a depth from which that resolves outside the target.
		if info, err := e.root.Lstat(original); err != nil || !info.Mode().IsRegular() {
			return errUnsafe
		}
		return e.replaceAtomically(name, func(temporaryName string) error { return e.root.Link(original, temporaryName) })
	}
	return errUnsafe
}

var leadingParentSegments = regexp.MustCompile(`^(\.\./)*`)

// isLocalSymlink reports whether a symbolic link at link to target resolves inside the root. It allows .. only as a
// prefix of target, because after another segment, which may itself be a link, .. could resolve anywhere.
func isLocalSymlink(link, target string) bool {
	rest := "/" + leadingParentSegments.ReplaceAllString(target+"/", "")
	return !path.IsAbs(target) && !strings.ContainsAny(target, `\:`) && !strings.Contains(rest, "/../") &&
		filepath.IsLocal(path.Join(path.Dir(link), target))
}

func (e extractor) makeDirectory(name string) error {
	err := e.root.Mkdir(name, 0o755)
	if info, _ := e.root.Lstat(name); info == nil || !info.IsDir() {
		return err
	}
	e.directories[name] = true
	return nil
}

func (e extractor) writeFile(name string, header *tar.Header, content io.Reader) error {
	return e.replaceAtomically(name, func(temporaryName string) error {
		file, err := e.root.OpenFile(temporaryName, os.O_WRONLY|os.O_CREATE|os.O_EXCL, header.FileInfo().Mode()&0o755|0o600)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, content)
		return errors.Join(err, file.Close())
	})
}

// replaceAtomically calls create with a temporary name, and renames the result to name. It therefore never writes
// through a link, and keeps the old file if the archive is truncated.
func (e extractor) replaceAtomically(name string, create func(temporaryName string) error) error {
	temporaryName := path.Join(path.Dir(name), ".sallyport-"+rand.Text())
	err := create(temporaryName)
	if err == nil {
		err = e.root.Rename(temporaryName, name)
	}
	if err != nil {
		_ = e.root.Remove(temporaryName)
	}
	return err
}
