package main

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

var toolboxPackages = []string{
	"base-files", "bash", "ca-certificates", "coreutils", "curl", "dash", "findutils", "git", "grep", "jq",
	"libc-bin", "mawk", "netbase", "python3", "sed",
}

// toolboxFallback is an image with similar programs, for machines without apt, which run the cluster in Docker.
const toolboxFallback = "buildpack-deps:bookworm-scm"

// mergedDirs are symlinks into /usr, though some packages still name them as directories.
var mergedDirs = []string{"bin", "lib", "lib64", "sbin"}

var omittedDirs = []string{"usr/share/doc/", "usr/share/info/", "usr/share/locale/", "usr/share/man/"}

// ensureToolboxLayer returns a tar file of the toolbox's programs, which it builds once and caches.
func ensureToolboxLayer(ctx context.Context, arch string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	inputDigest := sha256.Sum256(fmt.Append(nil, toolboxPackages, toolboxFallback, omittedDirs))
	base := filepath.Join(cache, "sallyport", fmt.Sprintf("toolbox-%s-%x.tar", arch, inputDigest[:4]))
	if _, err := os.Stat(base); err == nil {
		return base, nil
	}
	if err := os.MkdirAll(filepath.Dir(base), 0o755); err != nil {
		return "", err
	}
	write := unpackPackages
	if _, err := exec.LookPath("apt-get"); err != nil {
		write = exportFallback
	}
	return base, replaceFile(base, func(w io.Writer) error { return write(ctx, arch, w) })
}

func exportFallback(ctx context.Context, arch string, w io.Writer) error {
	id, err := newCommand(ctx, "docker", "create", "--platform", "linux/"+arch, toolboxFallback).Output()
	if err != nil {
		return fmt.Errorf("the toolbox needs apt-get or Docker: %w", err)
	}
	container := strings.TrimSpace(string(id))
	export := newCommand(ctx, "docker", "export", container)
	export.Stdout = w
	return errors.Join(runCommand(export), runCommand(newCommand(ctx, "docker", "rm", container)))
}

func unpackPackages(ctx context.Context, arch string, w io.Writer) error {
	dir, err := os.MkdirTemp("", "toolbox-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	packages, err := downloadPackages(ctx, arch, dir)
	if err != nil {
		return err
	}
	root := rootFS{files: tar.NewWriter(w)}
	for _, deb := range packages {
		content, err := newCommand(ctx, "dpkg-deb", "--fsys-tarfile", deb).Output()
		if err != nil {
			return fmt.Errorf("failed to unpack %s: %w", deb, err)
		}
		if err := root.addPackage(tar.NewReader(bytes.NewReader(content))); err != nil {
			return fmt.Errorf("failed to unpack %s: %w", deb, err)
		}
	}
	return root.finishArchive()
}

// downloadPackages gives apt an empty state in dir, so that it fetches every dependency and needs no root.
func downloadPackages(ctx context.Context, arch, dir string) ([]string, error) {
	log.Print("downloading the toolbox's packages with apt-get")
	if err := os.Mkdir(filepath.Join(dir, "partial"), 0o755); err != nil {
		return nil, err
	}
	apt := []string{"apt-get", "-qq"}
	for _, option := range []string{
		"Dir::State::lists=" + dir, "Dir::State::status=/dev/null", "Dir::Cache=" + dir, "Dir::Cache::archives=" + dir,
		"APT::Architecture=" + arch, "APT::Architectures=" + arch, "APT::Sandbox::User=root", "Debug::NoLocking=true",
	} {
		apt = append(apt, "-o", option)
	}
	if err := runCommand(newCommand(ctx, slices.Concat(apt, []string{"update"})...)); err != nil {
		return nil, err
	}
	install := []string{"install", "--download-only", "--no-install-recommends"}
	if err := runCommand(newCommand(ctx, slices.Concat(apt, install, toolboxPackages)...)); err != nil {
		return nil, err
	}
	return filepath.Glob(filepath.Join(dir, "*.deb"))
}

// rootFS merges the files of packages into one tar, without running their install scripts.
type rootFS struct {
	files        *tar.Writer
	certificates bytes.Buffer
}

func (r *rootFS) addPackage(deb *tar.Reader) error {
	for {
		header, err := deb.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		name := path.Clean(header.Name)
		omitted := slices.ContainsFunc(omittedDirs, func(dir string) bool { return strings.HasPrefix(name, dir) })
		if omitted || name == "." || slices.Contains(mergedDirs, name) {
			continue
		}
		kept := tar.Header{
			Typeflag: header.Typeflag, Name: resolveMergedPath(name), Linkname: header.Linkname, Size: header.Size,
			Mode: header.Mode & 0o1777, // No setuid programs.
		}
		if kept.Typeflag == tar.TypeLink {
			kept.Linkname = resolveMergedPath(path.Clean(kept.Linkname))
		}
		if err := r.files.WriteHeader(&kept); err != nil {
			return err
		}
		var content io.Reader = deb
		if strings.HasPrefix(name, "usr/share/ca-certificates/") {
			content = io.TeeReader(deb, &r.certificates)
		}
		if _, err := io.Copy(r.files, content); err != nil {
			return err
		}
	}
}

// finishArchive adds what the install scripts would have created.
func (r *rootFS) finishArchive() error {
	link := func(name, target string) error {
		return r.files.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777})
	}
	for _, dir := range mergedDirs {
		if err := link(dir, "usr/"+dir); err != nil {
			return err
		}
	}
	return errors.Join(
		link("usr/bin/awk", "mawk"),
		addFile(r.files, "etc/ssl/certs/ca-certificates.crt", 0o644, r.certificates.Bytes()),
		addFile(r.files, "etc/passwd", 0o644, []byte("root:x:0:0::/root:/bin/sh\nnonroot:x:"+user+"::/tmp:/bin/sh\n")),
		addFile(r.files, "etc/group", 0o644, []byte("root:x:0:\nnonroot:x:65532:\n")),
		r.files.Close(),
	)
}

func resolveMergedPath(name string) string {
	if top, _, _ := strings.Cut(name, "/"); slices.Contains(mergedDirs, top) {
		return "usr/" + name
	}
	return name
}
