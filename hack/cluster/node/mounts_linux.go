package node

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"sallyport.dev/sallyport/hack/cluster/control"
)

// The paths at which the machine's directories are mounted in the node.
const (
	stateDir    = "/run/node"
	toolsDir    = "/run/tools"
	checkoutDir = "/run/checkout"
)

// kubeletSysctls are global to the kernel. The kubelet sets them unless they already have these values.
var kubeletSysctls = map[string]string{
	"vm/overcommit_memory":      "1",
	"vm/panic_on_oom":           "0",
	"kernel/panic":              "10",
	"kernel/panic_on_oops":      "1",
	"kernel/keys/root_maxkeys":  "1000000",
	"kernel/keys/root_maxbytes": "25000000",
}

// isolateFiles mounts over the fixed paths to which Kubernetes writes, so that the machine's own are unchanged.
func isolateFiles(root, tools string) error {
	hierarchies, err := listV1Hierarchies()
	if err != nil {
		return err
	}
	// The kubelet needs its mounts to propagate to containers.
	if err := syscall.Mount("", "/", "", syscall.MS_SHARED|syscall.MS_REC, ""); err != nil {
		return err
	}
	for _, m := range [][2]string{{"proc", "/proc"}, {"sysfs", "/sys"}, {"tmpfs", "/run"}} {
		if err := mountFilesystem(m[0], m[1], ""); err != nil {
			return err
		}
	}
	for _, b := range [][2]string{
		{root, checkoutDir},
		{tools, toolsDir},
		{control.StateDir(root), stateDir},
		{stateDir + "/lib", "/var/lib"},
		{stateDir + "/log", "/var/log"},
	} {
		if err := bindDir(b[0], b[1]); err != nil {
			return err
		}
	}
	for name, value := range kubeletSysctls {
		maskFile := filepath.Join("/run", filepath.Base(name))
		if err := writeTextFile(maskFile, value); err != nil {
			return err
		}
		if err := ignoreMissing(syscall.Mount(maskFile, "/proc/sys/"+name, "", syscall.MS_BIND, "")); err != nil {
			return fmt.Errorf("failed to mask the sysctl %s: %w", name, err)
		}
	}
	return mountCgroups(hierarchies)
}

func mountFilesystem(filesystem, target, options string) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	if err := syscall.Mount(filesystem, target, filesystem, 0, options); err != nil {
		return fmt.Errorf("failed to mount %s on %s: %w", filesystem, target, err)
	}
	return nil
}

// bindDir gives the target a peer group of its own: otherwise each mount below it would appear at the source too.
func bindDir(source, target string) error {
	for _, dir := range []string{source, target} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	for _, flags := range []uintptr{syscall.MS_BIND, syscall.MS_PRIVATE, syscall.MS_SHARED} {
		if err := syscall.Mount(source, target, "", flags, ""); err != nil {
			return fmt.Errorf("failed to bind %s to %s: %w", source, target, err)
		}
	}
	return nil
}
