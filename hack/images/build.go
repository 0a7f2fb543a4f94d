package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

const user = "65532:65532"

type builder struct {
	arch     string
	compiler sync.Mutex
}

// buildImage writes the archive of i, unless its inputs are unchanged since the last build.
func (b *builder) buildImage(ctx context.Context, i image) error {
	path := "/" + i.name
	config := v1.Config{User: user, Entrypoint: []string{path}}
	var bases []string
	if i.toolbox {
		path = "/usr/local/bin/" + filepath.Base(i.pkg)
		config = v1.Config{User: user, Cmd: []string{"sh"}, Env: []string{"PATH=/usr/local/bin:/usr/bin:/bin", "LANG=C.UTF-8"}}
		base, err := ensureToolboxLayer(ctx, b.arch)
		if err != nil {
			return err
		}
		bases = append(bases, base)
	}
	if i.node {
		config.Env[0] += ":/" + nodeDir + "/bin"
		base, err := ensureNodeLayer(ctx, b.arch)
		if err != nil {
			return err
		}
		bases = append(bases, base)
	}
	if i.agent {
		config.Env[0] += ":/" + agentDir + "/node_modules/.bin"
		base, err := ensureNPMLayer(ctx, b.arch, filepath.Join("examples", i.name))
		if err != nil {
			return err
		}
		bases = append(bases, base)
	}
	sources := map[string]image{path: i}
	if name := filepath.Base(i.secondPkg); i.secondPkg != "" {
		sources["/"+name] = image{name: name, pkg: i.secondPkg}
	}
	programs, digests := map[string][]byte{}, map[string][sha256.Size]byte{}
	for path, source := range sources {
		program, err := b.compileProgram(ctx, source)
		if err != nil {
			return err
		}
		programs[path], digests[path] = program, sha256.Sum256(program)
	}

	inputs := fmt.Sprintf("%s %s %+v %x\n", b.arch, bases, config, digests)
	if built, _ := os.ReadFile(getStampPath(i)); string(built) == inputs {
		if _, err := os.Stat(i.getArchivePath()); err == nil {
			return nil
		}
	}
	log.Print("packing ", i.name)
	packed, err := assembleImage(b.arch, config, bases, programs)
	if err != nil {
		return err
	}
	tag, err := name.NewTag("sallyport.local/" + i.name + ":dev")
	if err != nil {
		return err
	}
	if err := replaceFile(i.getArchivePath(), func(w io.Writer) error { return tarball.Write(tag, packed, w) }); err != nil {
		return err
	}
	return os.WriteFile(getStampPath(i), []byte(inputs), 0o644)
}

// getStampPath returns the file that records the inputs from which i was last built.
func getStampPath(i image) string { return filepath.Join(outputDir, i.name+".inputs") }

// compileProgram returns the executable of i. It stays on disk, so that the go command can skip linking next time.
func (b *builder) compileProgram(ctx context.Context, i image) ([]byte, error) {
	b.compiler.Lock()
	defer b.compiler.Unlock()
	output, err := filepath.Abs(filepath.Join(outputDir, i.name))
	if err != nil {
		return nil, err
	}
	args := []string{"go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", output}
	if !strings.HasPrefix(i.pkg, "./") {
		// Another module's program needs more than go.mod lists. A copy lets go add those and keep our versions.
		if err := errors.Join(copyFile("go.mod", output+".mod"), copyFile("go.sum", output+".sum")); err != nil {
			return nil, err
		}
		args = append(args, "-mod=mod", "-modfile="+output+".mod")
	}
	cmd := newCommand(ctx, append(args, i.pkg)...)
	cmd.Dir = i.module
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+b.arch)
	if err := runCommand(cmd); err != nil {
		return nil, err
	}
	return os.ReadFile(output)
}

// assembleImage puts programs, by their paths, on top of the layers in the files that bases names.
func assembleImage(arch string, config v1.Config, bases []string, programs map[string][]byte) (v1.Image, error) {
	var top bytes.Buffer
	files := tar.NewWriter(&top)
	for _, path := range slices.Sorted(maps.Keys(programs)) {
		if err := addFile(files, strings.TrimPrefix(path, "/"), 0o755, programs[path]); err != nil {
			return nil, err
		}
	}
	if err := files.Close(); err != nil {
		return nil, err
	}
	var openers []tarball.Opener
	for _, base := range bases {
		openers = append(openers, func() (io.ReadCloser, error) { return os.Open(base) })
	}
	openers = append(openers, func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(top.Bytes())), nil })
	built, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: arch, Config: config, RootFS: v1.RootFS{Type: "layers"}})
	if err != nil {
		return nil, err
	}
	for _, open := range openers {
		// The archive never leaves the machine, so compressing it would only cost time.
		layer, err := tarball.LayerFromOpener(open, tarball.WithCompressionLevel(gzip.NoCompression))
		if err != nil {
			return nil, err
		}
		if built, err = mutate.AppendLayers(built, layer); err != nil {
			return nil, err
		}
	}
	return built, nil
}

func addFile(files *tar.Writer, name string, mode int64, content []byte) error {
	if err := files.WriteHeader(&tar.Header{Name: name, Mode: mode, Size: int64(len(content))}); err != nil {
		return err
	}
	_, err := files.Write(content)
	return err
}

func copyFile(from, to string) error {
	content, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, content, 0o644)
}

// replaceFile writes path atomically, so that a failure or a kill leaves no partial file.
func replaceFile(path string, write func(io.Writer) error) error {
	partial, err := os.CreateTemp(filepath.Dir(path), "partial-")
	if err != nil {
		return err
	}
	defer os.Remove(partial.Name())
	if err := errors.Join(write(partial), partial.Close()); err != nil {
		return err
	}
	return os.Rename(partial.Name(), path)
}

// writeBuildID records a hash of the product's images. As a pod annotation, it rolls the pods when one changes.
func writeBuildID() error {
	hash := sha256.New()
	for _, i := range images {
		if !i.product {
			continue
		}
		inputs, err := os.ReadFile(getStampPath(i))
		if err != nil && !os.IsNotExist(err) {
			return err
		}
		hash.Write(inputs)
	}
	return os.WriteFile(filepath.Join(outputDir, "build-id"), fmt.Appendf(nil, "%x", hash.Sum(nil)[:8]), 0o644)
}
