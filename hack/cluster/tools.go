package main

import (
	"context"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

const (
	kubernetesVersion = "1.34.3"
	helmVersion       = "4.2.0"
)

var condaPackages = []string{
	"kubernetes-server=" + kubernetesVersion,
	"kubernetes-node=" + kubernetesVersion,
	"kubernetes-client=" + kubernetesVersion,
	"kubernetes-helm=" + helmVersion,
	"etcd=3.4.16",
	"coredns=1.8.4",
	"runc=1.4.1",
}

// linkedTools are the programs that developers and envtest expect in bin/.
var linkedTools = []string{"kubectl", "helm", "etcd", "kube-apiserver"}

func shouldUseConda() bool { return runtime.GOOS == "linux" && isOnPath("micromamba") }

// findToolsDir returns the prefix, shared by all checkouts, whose bin/ holds Kubernetes and the related tools.
func findToolsDir() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	if shouldUseConda() {
		return filepath.Join(cache, "sallyport", "conda"), nil
	}
	return filepath.Join(cache, "sallyport", "releases"), nil
}

func installTools(ctx context.Context) error {
	dir, err := findToolsDir()
	if err != nil {
		return err
	}
	install := installReleases
	if shouldUseConda() {
		install = installConda
	}
	if err := install(ctx, dir); err != nil {
		return err
	}
	if err := os.MkdirAll("bin", 0o755); err != nil {
		return err
	}
	for _, tool := range linkedTools {
		if err := ensureSymlink(filepath.Join(dir, "bin", tool), filepath.Join("bin", tool)); err != nil {
			return err
		}
	}
	return nil
}

func ensureSymlink(target, name string) error {
	if current, _ := os.Readlink(name); current == target || !pathExists(target) {
		return nil
	}
	if err := os.RemoveAll(name); err != nil {
		return err
	}
	return os.Symlink(target, name)
}

func installConda(ctx context.Context, prefix string) error {
	packageList := strings.Join(condaPackages, " ")
	return installOnce(filepath.Join(prefix, "installed"), packageList, func() error {
		log.Printf("installing from conda-forge into %s: %s", prefix, packageList)
		verb := "install"
		if !pathExists(filepath.Join(prefix, "conda-meta")) {
			verb = "create"
			// micromamba fails on a directory that an interrupted run has left.
			if err := os.RemoveAll(prefix); err != nil {
				return err
			}
		}
		return runCommand(ctx, append([]string{"micromamba", verb, "-y", "-q", "-p", prefix, "--override-channels", "-c", "conda-forge"}, condaPackages...)...)
	})
}

// installOnce runs install unless the stamp file records that it has completed for version.
func installOnce(stamp, version string, install func() error) error {
	if installed, _ := os.ReadFile(stamp); string(installed) == version {
		return nil
	}
	if err := install(); err != nil {
		return err
	}
	return os.WriteFile(stamp, []byte(version), 0o644)
}
