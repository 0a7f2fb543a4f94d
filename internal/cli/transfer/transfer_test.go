package transfer

import (
	"archive/tar"
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"sallyport.dev/sallyport/test/testenv"
)

func init() { _ = flag.Set("rapid.seed", "1") }

func TestRoundTripPreservesADirectoryExceptEscapingLinks(t *testing.T) {
	source, target := t.TempDir(), filepath.Join(t.TempDir(), "copy")
	testenv.RequireNoError(t, os.MkdirAll(filepath.Join(source, "a", "empty"), 0o755))
	testenv.RequireNoError(t, os.WriteFile(filepath.Join(source, "run ü.sh"), []byte("text"), 0o755))
	testenv.RequireNoError(t, os.Symlink("../run ü.sh", filepath.Join(source, "a", "link")))
	testenv.RequireNoError(t, os.Symlink("../..", filepath.Join(source, "a", "out")))
	var stream bytes.Buffer
	testenv.RequireNoError(t, WriteArchive(&stream, source, "top"))

	skipped, err := ExtractArchive(&stream, "top", target)
	testenv.RequireNoError(t, err)
	if len(skipped) != 1 || skipped[0] != "top/a/out" {
		t.Errorf("skipped %q", skipped)
	}
	content, err := os.ReadFile(filepath.Join(target, "a", "link"))
	testenv.RequireNoError(t, err)
	info, err := os.Stat(filepath.Join(target, "run ü.sh"))
	testenv.RequireNoError(t, err)
	if string(content) != "text" || info.Mode()&0o100 == 0 {
		t.Errorf("the file contains %q, with the mode %s", content, info.Mode())
	}
	_, err = os.Stat(filepath.Join(target, "a", "empty"))
	testenv.RequireNoError(t, err)
}

func TestTruncatedArchiveKeepsTheOldFile(t *testing.T) {
	source, target := filepath.Join(t.TempDir(), "new"), filepath.Join(t.TempDir(), "old")
	testenv.RequireNoError(t, os.WriteFile(source, make([]byte, 4096), 0o644))
	testenv.RequireNoError(t, os.WriteFile(target, []byte("old"), 0o644))
	var stream bytes.Buffer
	testenv.RequireNoError(t, WriteArchive(&stream, source, "new"))
	stream.Truncate(2048)

	_, err := ExtractArchive(&stream, "new", target)
	content, _ := os.ReadFile(target)
	if entries, _ := os.ReadDir(filepath.Dir(target)); err == nil || string(content) != "old" || len(entries) != 1 {
		t.Errorf("got %v; the file contains %q, among %v", err, content, entries)
	}
}

func TestArchiveTruncatedBetweenEntriesIsRejected(t *testing.T) {
	const trailerSize = 1024
	for _, truncatedBytes := range []int{0, trailerSize} {
		t.Run(fmt.Sprintf("%d bytes truncated", truncatedBytes), func(t *testing.T) {
			stream := buildArchive(t, &tar.Header{Typeflag: tar.TypeReg, Name: "top/first"})
			stream.Truncate(stream.Len() - truncatedBytes)
			if _, err := ExtractArchive(stream, "top", t.TempDir()); (err == nil) != (truncatedBytes == 0) {
				t.Errorf("without its last %d bytes: %v", truncatedBytes, err)
			}
		})
	}
}

func TestFileDoesNotTakeTheNameOfAMissingDirectory(t *testing.T) {
	source, target := filepath.Join(t.TempDir(), "note"), filepath.Join(t.TempDir(), "reports")
	testenv.RequireNoError(t, os.WriteFile(source, nil, 0o644))
	var stream bytes.Buffer
	testenv.RequireNoError(t, WriteArchive(&stream, source, "note"))
	if _, err := ExtractArchive(&stream, "note", target+"/"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v, expected fs.ErrNotExist", err)
	}
	_, err := ExtractArchive(buildArchive(t), "top", target+"/")
	testenv.RequireNoError(t, err)
}

func TestLinkThatEscapesThroughAnotherIsSkipped(t *testing.T) {
	skipped, err := ExtractArchive(buildArchive(t,
		&tar.Header{Typeflag: tar.TypeSymlink, Name: "top/here", Linkname: "."},
		&tar.Header{Typeflag: tar.TypeSymlink, Name: "top/out", Linkname: "here/.."},
	), "top", t.TempDir())
	if err != nil || len(skipped) != 1 || skipped[0] != "top/out" {
		t.Errorf("skipped %q (%v)", skipped, err)
	}
}

// Created through the first link, the second would be in the root of the target, and resolve outside it.
func TestEntryBelowALinkIsRejected(t *testing.T) {
	for parent, rejected := range map[byte]bool{tar.TypeDir: false, tar.TypeSymlink: true} {
		t.Run(fmt.Sprintf("parent type %c", parent), func(t *testing.T) {
			target := t.TempDir()
			_, err := ExtractArchive(buildArchive(t,
				&tar.Header{Typeflag: parent, Name: "top/here", Linkname: "."},
				&tar.Header{Typeflag: tar.TypeSymlink, Name: "top/here/up", Linkname: ".."},
			), "top", target)
			if _, missing := os.Lstat(filepath.Join(target, "up")); (err != nil) != rejected || missing == nil {
				t.Errorf("below an entry of type %c: %v, and the escaping link: %v", parent, err, missing)
			}
		})
	}
}

func TestNameWithABackslashIsSkippedAndTheRestIsExtracted(t *testing.T) {
	target := t.TempDir()
	skipped, err := ExtractArchive(buildArchive(t,
		&tar.Header{Typeflag: tar.TypeReg, Name: `top/a\b`}, &tar.Header{Typeflag: tar.TypeReg, Name: "top/c"},
	), "top", target)
	if entries, _ := os.ReadDir(target); err != nil || len(skipped) != 1 || len(entries) != 1 || entries[0].Name() != "c" {
		t.Errorf("skipped %q (%v), and wrote %v", skipped, err, entries)
	}
}

func buildArchive(t interface{ Fatal(...any) }, headers ...*tar.Header) *bytes.Buffer {
	var stream bytes.Buffer
	archive := tar.NewWriter(&stream)
	for _, header := range append([]*tar.Header{{Typeflag: tar.TypeDir, Name: "top/"}}, headers...) {
		if err := archive.WriteHeader(header); err != nil {
			t.Fatal(err)
		}
	}
	if err := archive.Close(); err != nil {
		t.Fatal(err)
	}
	return &stream
}

func TestNoArchiveReachesOutsideItsTarget(t *testing.T) {
	base, err := filepath.EvalSymlinks(t.TempDir())
	testenv.RequireNoError(t, err)
	parent := filepath.Join(base, "1", "2", "3")
	target := filepath.Join(parent, "target")
	segments := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "a", "b", "b", "..", "."}), 1, 3)
	header := rapid.Custom(func(t *rapid.T) *tar.Header {
		return &tar.Header{
			Typeflag: rapid.SampledFrom([]byte{tar.TypeReg, tar.TypeDir, tar.TypeSymlink, tar.TypeLink, tar.TypeFifo}).Draw(t, "type"),
			Name:     "top/" + strings.Join(segments.Draw(t, "name"), "/"), Mode: 0o6777,
			Linkname: rapid.SampledFrom([]string{"", "", "top/", parent + "/"}).Draw(t, "start") + strings.Join(segments.Draw(t, "link"), "/"),
		}
	})
	rapid.Check(t, func(r *rapid.T) {
		testenv.RequireNoError(t, os.RemoveAll(target))
		testenv.RequireNoError(t, os.MkdirAll(target, 0o755))
		// An invalid name aborts the extraction, so the archive grows one accepted entry at a time, in the same target.
		var kept []*tar.Header
		for _, next := range rapid.SliceOfN(header, 8, 24).Draw(r, "entries") {
			if _, err := ExtractArchive(buildArchive(r, append(kept, next)...), "top", target); err == nil {
				kept = append(kept, next)
			}
		}
		testenv.RequireNoError(t, filepath.WalkDir(base, func(file string, entry fs.DirEntry, err error) error {
			resolved, _ := filepath.EvalSymlinks(file)
			info, _ := entry.Info()
			if above := strings.HasPrefix(target, file); !above && resolved != "" && !strings.HasPrefix(resolved, target) || info.Mode()&(fs.ModeSetuid|fs.ModeNamedPipe) != 0 {
				r.Fatalf("%s resolves to %s, with the mode %s", file, resolved, info.Mode())
			}
			return err
		}))
	})
}
