package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
)

func TestReleaseIsInstalledOnlyIfItsChecksumIsListed(t *testing.T) {
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	files := tar.NewWriter(zipped)
	content := fstest.MapFS{"linux/README": {Data: []byte("words")}, "linux/helm": {Data: []byte("program")}}
	if err := errors.Join(files.AddFS(content), files.Close(), zipped.Close()); err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(http.FileServerFS(fstest.MapFS{
		"helm.tgz": {Data: archive.Bytes()},
		"right":    {Data: fmt.Appendf(nil, "%x  helm.tgz\n", sha256.Sum256(archive.Bytes()))},
		"wrong":    {Data: fmt.Appendf(nil, "%x  helm.tgz\n", sha256.Sum256(nil))},
	}))
	defer server.Close()
	prefix := t.TempDir()
	program := filepath.Join(prefix, "bin", "helm")
	if err := os.Mkdir(filepath.Dir(program), 0o755); err != nil {
		t.Fatal(err)
	}

	helm := release{program: "helm", url: server.URL + "/helm.tgz", checksumsURL: server.URL + "/wrong", archived: true}
	if err := helm.installProgram(t.Context(), prefix); err == nil || !strings.Contains(err.Error(), "does not list") || pathExists(program) {
		t.Fatalf("with a wrong checksum: error %v, installed %v", err, pathExists(program))
	}

	helm.checksumsURL = server.URL + "/right"
	if err := helm.installProgram(t.Context(), prefix); err != nil {
		t.Fatal(err)
	}
	if got, err := os.ReadFile(program); string(got) != "program" {
		t.Fatalf("installed %q, %v", got, err)
	}

	server.Close()
	if err := helm.installProgram(t.Context(), prefix); err != nil {
		t.Fatalf("a second install needed the server: %v", err)
	}
}
