package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
)

type archiveFile struct {
	name    string
	mode    int64
	content []byte
}

func (r release) writeCLI(ctx context.Context, dir, platform string) error {
	log.Print("building the CLI for ", platform)
	system, arch, _ := strings.Cut(platform, "/")
	program := "sallyport"
	if system == "windows" {
		program += ".exe"
	}
	built := filepath.Join(workDir, system+"-"+arch, program)
	if err := runCommand(ctx, nil, []string{"CGO_ENABLED=0", "GOOS=" + system, "GOARCH=" + arch},
		"go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", built, "./cmd/sallyport"); err != nil {
		return err
	}
	binary, binaryErr := os.ReadFile(built)
	license, licenseErr := os.ReadFile("LICENSE")
	if err := errors.Join(binaryErr, licenseErr); err != nil {
		return err
	}
	archive := filepath.Join(dir, fmt.Sprintf("sallyport-cli-%s-%s-%s.tar.gz", r.version, system, arch))
	return writeArchive(archive, []archiveFile{{program, 0o755, binary}, {"LICENSE", 0o644, license}})
}

// writeArchive writes a gzipped tar file that has no timestamps and no owners, so that it is reproducible.
func writeArchive(path string, files []archiveFile) error {
	var archive bytes.Buffer
	compressor := gzip.NewWriter(&archive)
	writer := tar.NewWriter(compressor)
	for _, f := range files {
		if err := writer.WriteHeader(&tar.Header{Name: f.name, Mode: f.mode, Size: int64(len(f.content))}); err != nil {
			return err
		}
		if _, err := writer.Write(f.content); err != nil {
			return err
		}
	}
	if err := errors.Join(writer.Close(), compressor.Close()); err != nil {
		return err
	}
	return os.WriteFile(path, archive.Bytes(), 0o644)
}
