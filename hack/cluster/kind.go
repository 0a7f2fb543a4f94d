package main

import (
	"context"
	"os"
	"path/filepath"

	"sallyport.dev/sallyport/hack/cluster/control"
)

// This version's default node runs Kubernetes 1.34, and its network plugin enforces NetworkPolicy.
const kindModule = "sigs.k8s.io/kind@v0.30.0"

// kindDriver runs the cluster in Docker.
type kindDriver struct{ root string }

func (k kindDriver) installDependencies(ctx context.Context) error {
	if err := installTools(ctx); err != nil {
		return err
	}
	return runCommand(ctx, "env", "GOBIN="+filepath.Join(k.root, "bin"), "go", "install", kindModule)
}

func (k kindDriver) startCluster(ctx context.Context) error {
	if pathExists(kubeconfig) && runKubectl(ctx, "get", "runtimeclass", "second") == nil {
		return nil
	}
	if err := k.stopCluster(ctx); err != nil {
		return err
	}
	if err := k.runKind(ctx, "create", "cluster", "--kubeconfig", kubeconfig, "--wait", "3m"); err != nil {
		return err
	}
	return runKubectl(ctx, "apply", "-f", "hack/cluster/kind-runtimeclass.yaml")
}

func (k kindDriver) loadImage(ctx context.Context, archive string) error {
	return k.runKind(ctx, "load", "image-archive", archive)
}

func (k kindDriver) stopCluster(ctx context.Context) error {
	if _, err := os.Stat(driverFile); os.IsNotExist(err) {
		return nil
	}
	return k.runKind(ctx, "delete", "cluster", "--kubeconfig", kubeconfig)
}

func (k kindDriver) runKind(ctx context.Context, args ...string) error {
	return runCommand(ctx, append(append([]string{"bin/kind"}, args...), "--name", control.ClusterName(k.root))...)
}

func runKubectl(ctx context.Context, args ...string) error {
	return runCommand(ctx, append([]string{"bin/kubectl", "--kubeconfig", kubeconfig, "--cache-dir", workDir + "/cache"}, args...)...)
}
