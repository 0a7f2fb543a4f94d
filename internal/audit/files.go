package audit

import (
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ReadFiles returns the records in paths, merged by time. A path is a file, a directory that is searched recursively
// for segments, or "-" for stdin.
func ReadFiles(paths []string, stdin io.Reader) (Lines, error) {
	var streams []Lines
	for _, path := range paths {
		if path == "-" {
			streams = append(streams, scanText(stdin))
			continue
		}
		directories, err := groupFilesByDirectory(path)
		if err != nil {
			return nil, err
		}
		for _, directory := range slices.Sorted(maps.Keys(directories)) {
			streams = append(streams, scanFiles(directories[directory]))
		}
	}
	return MergeByTime(streams...), nil
}

func groupFilesByDirectory(path string) (map[string][]string, error) {
	info, err := os.Stat(path)
	if err != nil || !info.IsDir() {
		return map[string][]string{"": {path}}, err
	}
	directories := map[string][]string{}
	err = fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && strings.HasSuffix(name, SegmentSuffix) {
			directories[filepath.Dir(name)] = append(directories[filepath.Dir(name)], filepath.Join(path, name))
		}
		return err
	})
	if err == nil && len(directories) == 0 {
		err = fmt.Errorf("%s has no file that ends in %s", path, SegmentSuffix)
	}
	return directories, err
}

// scanText is ScanLines for text that may start with a byte order mark.
func scanText(reader io.Reader) Lines {
	return ScanLines(transform.NewReader(reader, unicode.BOMOverride(transform.Nop)))
}

func scanFiles(paths []string) Lines {
	return func(yield func(*Line, error) bool) {
		for _, path := range paths {
			if !scanFile(path, yield) {
				return
			}
		}
	}
}

func scanFile(path string, yield func(*Line, error) bool) (more bool) {
	file, err := os.Open(path)
	if err != nil {
		yield(nil, err)
		return false
	}
	defer file.Close()
	records := 0
	for line, err := range scanText(file) {
		if err != nil {
			yield(nil, fmt.Errorf("failed to read %s: %w", path, err))
			return false
		}
		if records++; !yield(line, nil) {
			return false
		}
	}
	if size, _ := file.Seek(0, io.SeekCurrent); records == 0 && size > 0 {
		yield(nil, fmt.Errorf("%s contains no audit record; the lines must be exactly as a gateway wrote them", path))
		return false
	}
	return true
}
