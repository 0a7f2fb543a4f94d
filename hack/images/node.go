package main

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"runtime"
)

const (
	// nodePackage is the first LTS release of Node whose fetch honors the proxy variables.
	nodePackage = "nodejs=24"
	nodeDir     = "opt/node"
)

// ensureNodeLayer returns a tar file of Node and npm from conda-forge, which it builds once and caches.
func ensureNodeLayer(ctx context.Context, arch string) (string, error) {
	if runtime.GOOS != "linux" || arch != runtime.GOARCH {
		return "", errors.New("the image with Node can be built only on Linux, for the machine's own architecture")
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	layer := filepath.Join(cache, "sallyport", fmt.Sprintf("%s-%s.tar", nodePackage, arch))
	if _, err := os.Stat(layer); err == nil {
		return layer, nil
	}
	root, err := os.MkdirTemp(filepath.Dir(layer), "node-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(root)
	log.Printf("installing %s from conda-forge", nodePackage)
	prefix := filepath.Join(root, nodeDir)
	err = runCommand(newCommand(ctx, "micromamba", "create", "-y", "-q", "-p", prefix, "--relocate-prefix", "/"+nodeDir,
		"--override-channels", "-c", "conda-forge", nodePackage))
	if err != nil {
		return "", err
	}
	for _, unused := range []string{"conda-meta", "include", "share"} {
		if err := os.RemoveAll(filepath.Join(prefix, unused)); err != nil {
			return "", err
		}
	}
	return layer, replaceFile(layer, func(w io.Writer) error {
		files := tar.NewWriter(w)
		return errors.Join(files.AddFS(os.DirFS(root)), files.Close())
	})
}
