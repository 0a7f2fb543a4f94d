package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
)

const agentDir = "opt/agent"

// ensureNPMLayer returns a tar file of an example's program and locked packages, which it caches by their content.
func ensureNPMLayer(ctx context.Context, arch, example string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	root, err := os.MkdirTemp("", "npm-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(root)
	prefix := filepath.Join(root, agentDir)
	inputDigest, err := copySources(example, prefix)
	if err != nil {
		return "", err
	}
	layer := filepath.Join(cache, "sallyport", fmt.Sprintf("%s-%s-%x.tar", filepath.Base(example), arch, inputDigest[:4]))
	if _, err := os.Stat(layer); err == nil {
		return layer, nil
	}
	log.Printf("installing the packages of %s with npm", example)
	// No package's script runs on this machine, unless the example's own postinstall names it.
	for _, args := range [][]string{{"ci", "--omit=dev", "--ignore-scripts", "--no-audit"}, {"run", "--if-present", "postinstall"}} {
		if err := runCommand(newCommand(ctx, append([]string{"npm", "--prefix", prefix, "--loglevel=error"}, args...)...)); err != nil {
			return "", err
		}
	}
	return layer, replaceFile(layer, func(w io.Writer) error {
		// Unlike archive/tar's AddFS, tar stores a hard-linked file once.
		pack := newCommand(ctx, "tar", "-C", root, "--owner=0", "--group=0", "--mode=a+rX", "-cf", "-", agentDir)
		pack.Stdout = w
		return runCommand(pack)
	})
}

// copySources copies an example's package files and TypeScript, and returns their hash.
func copySources(example, to string) ([]byte, error) {
	programs, err := filepath.Glob(filepath.Join(example, "*.ts"))
	if err := errors.Join(err, os.MkdirAll(to, 0o755)); err != nil {
		return nil, err
	}
	hash := sha256.New()
	for _, file := range append(programs, filepath.Join(example, "package.json"), filepath.Join(example, "package-lock.json")) {
		content, err := os.ReadFile(file)
		if err == nil {
			err = os.WriteFile(filepath.Join(to, filepath.Base(file)), content, 0o644)
		}
		if err != nil {
			return nil, err
		}
		hash.Write(content)
	}
	return hash.Sum(nil), nil
}
