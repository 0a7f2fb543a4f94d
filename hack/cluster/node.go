package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"sallyport.dev/sallyport/hack/cluster/control"
	"sallyport.dev/sallyport/hack/cluster/node"
)

const bootTimeout = 5 * time.Minute

// systemPackages maps each package to a file that shows that it, or an equivalent, is installed:
// Docker's own containerd must not be replaced.
var systemPackages = map[string]string{
	"conntrack":                   "/usr/sbin/conntrack",
	"containerd":                  "/usr/bin/containerd",
	"containernetworking-plugins": "/usr/lib/cni/ptp",
	"iproute2":                    "/sbin/ip",
	"ipset":                       "/sbin/ipset",
	"iptables":                    "/usr/sbin/iptables",
}

// nodeDriver runs the cluster's programs on this machine, in namespaces of their own.
type nodeDriver struct{ root string }

func canRunNode(ctx context.Context) bool {
	if runtime.GOOS != "linux" || (len(listMissingPackages()) > 0 && !isOnPath("apt-get")) {
		return false
	}
	return os.Geteuid() == 0 || (isOnPath("sudo") && hasTerminal()) || exec.CommandContext(ctx, "sudo", "-n", "true").Run() == nil
}

// hasTerminal reports whether sudo could prompt for a password.
func hasTerminal() bool {
	terminal, err := os.Open("/dev/tty")
	return err == nil && terminal.Close() == nil
}

func listMissingPackages() []string {
	var missing []string
	for name, file := range systemPackages {
		if !pathExists(file) {
			missing = append(missing, name)
		}
	}
	slices.Sort(missing)
	return missing
}

func (nodeDriver) installDependencies(ctx context.Context) error {
	if missing := listMissingPackages(); len(missing) > 0 {
		log.Printf("installing with apt-get, as root: %s", strings.Join(missing, ", "))
		if err := runAsRoot(ctx, "apt-get", "update", "-qq"); err != nil {
			return err
		}
		install := []string{"env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "-y", "-qq", "--no-install-recommends", "--no-remove",
			"-o", "DPkg::Lock::Timeout=600"} // A machine that has just booted is often still upgrading itself.
		if err := runAsRoot(ctx, append(install, missing...)...); err != nil {
			return err
		}
	}
	return installTools(ctx)
}

func (n nodeDriver) startCluster(ctx context.Context) error {
	if err := runCommand(ctx, "go", "run", "./hack/images", "pause"); err != nil {
		return err
	}
	if n.resumeNode(ctx) != nil {
		if err := n.bootNode(ctx); err != nil {
			return err
		}
	}
	return n.loadImage(ctx, "bin/images/pause.tar")
}

func (n nodeDriver) bootNode(ctx context.Context) error {
	if err := runCommand(ctx, "go", "build", "-C", "hack/addon", "-o", "../../bin/addon"); err != nil {
		return err
	}
	tools, err := findToolsDir()
	if err != nil {
		return err
	}
	log.Printf("starting a Kubernetes node as root, in namespaces of its own, with its data in %s", control.StateDir(n.root))
	if err := n.runNodeStage(ctx, "launch", n.root, tools, strconv.Itoa(os.Getuid())); err != nil {
		return err
	}
	if err := n.resumeNode(ctx); err != nil {
		return errors.Join(fmt.Errorf("failed to start the node; its logs are in %s/log: %w", workDir, err), n.stopCluster(ctx))
	}
	return nil
}

func (n nodeDriver) resumeNode(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	response, _, err := control.CallSupervisor(ctx, n.root, control.Request{Op: control.Resume}, nil)
	if err != nil {
		return err
	}
	return os.WriteFile(kubeconfig, response.Kubeconfig, 0o600)
}

func (n nodeDriver) loadImage(ctx context.Context, archive string) error {
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer file.Close()
	_, _, err = control.CallSupervisor(ctx, n.root, control.Request{Op: control.LoadImage}, file)
	return err
}

func (n nodeDriver) stopCluster(ctx context.Context) error {
	if !pathExists(control.StateDir(n.root)) {
		return nil
	}
	return n.runNodeStage(ctx, "destroy", n.root)
}

func (nodeDriver) runNodeStage(ctx context.Context, args ...string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	return runAsRoot(ctx, append([]string{self, node.Subcommand}, args...)...)
}

func runAsRoot(ctx context.Context, args ...string) error {
	if os.Geteuid() != 0 {
		args = append([]string{"sudo"}, args...)
	}
	return runCommand(ctx, args...)
}
