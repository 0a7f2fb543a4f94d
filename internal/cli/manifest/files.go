package manifest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Stdin is the path that denotes standard input.
const Stdin = "-"

const maxFileBytes = 256 << 20

// File is the text of a file, without its byte-order mark.
type File struct {
	Name string
	Text []byte
}

// ReadFile reads a file, or standard input.
func ReadFile(path string, stdin io.Reader) (File, error) {
	name, source := "standard input", stdin
	if path != Stdin {
		file, err := os.Open(path)
		if err != nil {
			return File{}, err
		}
		defer file.Close()
		name, source = path, file
	}
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(source, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if len(text) > maxFileBytes {
		err = fmt.Errorf("%s is over %d MiB; split it", name, maxFileBytes>>20)
	}
	return File{name, text}, err
}

// Position returns the file's name and the line of a byte, as name:line.
func (f File) Position(offset int64) string {
	return fmt.Sprintf("%s:%d", f.Name, 1+bytes.Count(f.Text[:min(offset, int64(len(f.Text)))], []byte("\n")))
}

var extensions = []string{".json", ".yaml", ".yml"}

// expandPath lists the files for path, which is a file, a directory or a glob pattern.
func expandPath(path string, recursive bool) ([]string, error) {
	if path == Stdin {
		return []string{Stdin}, nil
	}
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		matches, _ := filepath.Glob(path)
		if len(matches) == 0 {
			return nil, fmt.Errorf("%s does not exist", path)
		}
		return expandPaths(matches, recursive)
	case err != nil || !info.IsDir():
		return []string{path}, err
	}
	var files []string
	err = fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && !recursive:
			return fs.SkipDir
		case !entry.IsDir() && slices.Contains(extensions, filepath.Ext(name)):
			files = append(files, filepath.Join(path, name))
		}
		return nil
	})
	if len(files) == 0 {
		err = cmp.Or(err, fmt.Errorf("%s has no file that ends in %s; -R also reads its subdirectories", path, strings.Join(extensions, ", ")))
	}
	return files, err
}

// expandPaths lists the files for paths, without duplicates.
func expandPaths(paths []string, recursive bool) ([]string, error) {
	var all []string
	seen := map[string]bool{}
	for _, path := range paths {
		files, err := expandPath(path, recursive)
		if err != nil {
			return nil, err
		}
		for _, file := range files {
			if clean := filepath.Clean(file); !seen[clean] {
				seen[clean], all = true, append(all, file)
			}
		}
	}
	return all, nil
}
