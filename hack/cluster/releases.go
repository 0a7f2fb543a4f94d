package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"runtime"

	"golang.org/x/sync/errgroup"
)

// release is a program's upstream download.
type release struct {
	program      string
	url          string
	checksumsURL string
	archived     bool // The URL is a gzipped tar that holds the program.
}

func listReleases(goos, arch string) []release {
	kubernetes := func(program string) release {
		url := fmt.Sprintf("https://dl.k8s.io/release/v%s/bin/%s/%s/%s", kubernetesVersion, goos, arch, program)
		return release{program: program, url: url, checksumsURL: url + ".sha256"}
	}
	helm := fmt.Sprintf("https://get.helm.sh/helm-v%s-%s-%s.tar.gz", helmVersion, goos, arch)
	clients := []release{kubernetes("kubectl"), {program: "helm", url: helm, checksumsURL: helm + ".sha256sum", archived: true}}
	if goos != "linux" {
		return clients
	}
	const (
		etcd    = "https://github.com/etcd-io/etcd/releases/download/v3.6.5/"
		runc    = "https://github.com/opencontainers/runc/releases/download/v1.4.1/"
		coredns = "https://github.com/coredns/coredns/releases/download/v1.12.1/coredns_1.12.1_linux_"
	)
	return append(clients,
		kubernetes("kubeadm"), kubernetes("kubelet"), kubernetes("kube-proxy"),
		kubernetes("kube-apiserver"), kubernetes("kube-controller-manager"), kubernetes("kube-scheduler"),
		release{program: "etcd", url: etcd + "etcd-v3.6.5-linux-" + arch + ".tar.gz", checksumsURL: etcd + "SHA256SUMS", archived: true},
		release{program: "runc", url: runc + "runc." + arch, checksumsURL: runc + "runc.sha256sum"},
		release{program: "coredns", url: coredns + arch + ".tgz", checksumsURL: coredns + arch + ".tgz.sha256", archived: true},
	)
}

func installReleases(ctx context.Context, prefix string) error {
	if err := os.MkdirAll(filepath.Join(prefix, "bin"), 0o755); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(4)
	for _, r := range listReleases(runtime.GOOS, runtime.GOARCH) {
		group.Go(func() error { return r.installProgram(ctx, prefix) })
	}
	return group.Wait()
}

func (r release) installProgram(ctx context.Context, prefix string) error {
	return installOnce(filepath.Join(prefix, r.program+".installed"), r.url, func() error {
		log.Printf("installing %s into %s", r.url, prefix)
		checksums, err := downloadURL(ctx, r.checksumsURL)
		if err != nil {
			return err
		}
		data, err := downloadURL(ctx, r.url)
		if err != nil {
			return err
		}
		if sum := fmt.Appendf(nil, "%x", sha256.Sum256(data)); !bytes.Contains(checksums, sum) {
			return fmt.Errorf("%s has the SHA-256 %s, which %s does not list", r.url, sum, r.checksumsURL)
		}
		if r.archived {
			if data, err = extractProgram(data, r.program); err != nil {
				return fmt.Errorf("failed to find %s in %s: %w", r.program, r.url, err)
			}
		}
		return os.WriteFile(filepath.Join(prefix, "bin", r.program), data, 0o755)
	})
}

func downloadURL(ctx context.Context, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", url, response.Status)
	}
	return io.ReadAll(response.Body)
}

func extractProgram(archive []byte, program string) ([]byte, error) {
	unzipped, err := gzip.NewReader(bytes.NewReader(archive))
	if err != nil {
		return nil, err
	}
	files := tar.NewReader(unzipped)
	for {
		header, err := files.Next()
		if err != nil {
			return nil, err
		}
		if header.Typeflag == tar.TypeReg && path.Base(header.Name) == program {
			return io.ReadAll(files)
		}
	}
}
