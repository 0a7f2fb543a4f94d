// Command cluster runs the development cluster of the checkout that it is started in.
//
//	cluster tools          put kubectl, helm, etcd and kube-apiserver in bin/; needs no root
//	cluster driver         print node or kind, or fail if this machine can run neither
//	cluster install        install the driver's dependencies
//	cluster up | down
//	cluster load FILE...   load image archives
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"sallyport.dev/sallyport/hack/cluster/node"
)

// driver runs the cluster, either directly on this machine or in kind.
type driver interface {
	installDependencies(ctx context.Context) error
	startCluster(ctx context.Context) error
	loadImage(ctx context.Context, archive string) error
	stopCluster(ctx context.Context) error
}

const (
	workDir    = ".cluster"
	kubeconfig = workDir + "/kubeconfig"
	driverFile = workDir + "/driver"
)

var errUsage = errors.New("usage: cluster tools | driver | install | up | down | load FILE")

func main() {
	log.SetFlags(0)
	log.SetPrefix("cluster: ")
	if err := runSubcommand(context.Background(), os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func runSubcommand(ctx context.Context, args []string) error {
	if len(args) == 0 {
		return errUsage
	}
	if args[0] == node.Subcommand {
		return node.Main(ctx, args[1:])
	}
	root, err := findCheckoutRoot()
	if err != nil {
		return err
	}
	if args[0] == "tools" {
		return installTools(ctx)
	}
	name, err := chooseDriver(ctx)
	if err != nil {
		return err
	}
	cluster := map[string]driver{"node": nodeDriver{root}, "kind": kindDriver{root}}[name]
	if cluster == nil {
		return fmt.Errorf("unknown cluster driver %q: use node or kind", name)
	}
	switch args[0] {
	case "driver":
		fmt.Println(name)
		return nil
	case "install":
		return cluster.installDependencies(ctx)
	case "up":
		return runUp(ctx, name, cluster)
	case "down":
		return runDown(ctx, cluster)
	case "load":
		for _, archive := range args[1:] {
			if err := cluster.loadImage(ctx, archive); err != nil {
				return fmt.Errorf("failed to load %s: %w", archive, err)
			}
		}
		return nil
	}
	return errUsage
}

func runUp(ctx context.Context, name string, cluster driver) error {
	if err := cluster.installDependencies(ctx); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Join(workDir, "log"), 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(driverFile, []byte(name), 0o644); err != nil {
		return err
	}
	if err := cluster.startCluster(ctx); err != nil {
		return err
	}
	log.Printf("ready: bin/kubectl --kubeconfig %s get nodes", kubeconfig)
	return nil
}

// runDown stops the cluster. It keeps the logs, for debugging a failed run.
func runDown(ctx context.Context, cluster driver) error {
	if err := cluster.stopCluster(ctx); err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(kubeconfig), os.RemoveAll(driverFile))
}

// chooseDriver prefers the node driver, since only that has the outside host and components that tests can stop.
func chooseDriver(ctx context.Context) (string, error) {
	if inUse, err := os.ReadFile(driverFile); err == nil {
		return string(inUse), nil
	}
	switch {
	case os.Getenv("CLUSTER") != "":
		return os.Getenv("CLUSTER"), nil
	case canRunNode(ctx):
		return "node", nil
	case exec.CommandContext(ctx, "docker", "info").Run() == nil:
		return "kind", nil
	}
	return "", errors.New("a cluster needs root or sudo on Debian or Ubuntu, or else a running Docker")
}

func findCheckoutRoot() (string, error) {
	if _, err := os.Stat("hack/cluster"); err != nil {
		return "", errors.New("run this from the root of the repository")
	}
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(dir)
}

func runCommand(ctx context.Context, args ...string) error {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stderr, os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w", strings.Join(args, " "), err)
	}
	return nil
}

func isOnPath(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}

func pathExists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
