package node

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"sallyport.dev/sallyport/hack/cluster/control"
)

const cgroupRoot = "/sys/fs/cgroup"

// hierarchy is one cgroup v1 hierarchy.
type hierarchy struct {
	controllers string // Such as "cpu,cpuacct" or "name=systemd".
	current     string // This process's cgroup in it.
}

func (h hierarchy) getMountPoint() string {
	return filepath.Join(cgroupRoot, strings.TrimPrefix(h.controllers, "name="))
}

// listV1Hierarchies returns nothing on a machine that has only cgroup v2.
func listV1Hierarchies() ([]hierarchy, error) {
	if _, err := os.Stat(cgroupRoot + "/cgroup.controllers"); err == nil {
		return nil, nil
	}
	text, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	var hierarchies []hierarchy
	for line := range strings.Lines(string(text)) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); fields[1] != "" {
			hierarchies = append(hierarchies, hierarchy{controllers: fields[1], current: fields[2]})
		}
	}
	return hierarchies, nil
}

func getCgroupListPath(root string) string { return filepath.Join(control.StateDir(root), "cgroups") }

// joinNewCgroups moves this process to cgroups that hold the node and nothing else. In v1 they are below the
// caller's, whose limits still apply. In v2 a cgroup with processes cannot delegate, so it is at the top.
func joinNewCgroups(root string) error {
	hierarchies, err := listV1Hierarchies()
	if err != nil {
		return err
	}
	var dirs []string
	for _, h := range hierarchies {
		dirs = append(dirs, filepath.Join(h.getMountPoint(), h.current, control.ClusterName(root)))
	}
	if len(dirs) == 0 {
		dirs = []string{filepath.Join(cgroupRoot, control.ClusterName(root))}
	}
	if err := writeTextFile(getCgroupListPath(root), strings.Join(dirs, "\n")); err != nil {
		return err
	}
	for _, dir := range dirs {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		// A new v1 cpuset accepts no process until it has CPUs and memory.
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
			if inherited, err := os.ReadFile(filepath.Join(dir, "..", file)); err == nil {
				if err := writeTextFile(filepath.Join(dir, file), string(inherited)); err != nil {
					return err
				}
			}
		}
		if err := writeTextFile(filepath.Join(dir, "cgroup.procs"), "0"); err != nil {
			return err
		}
	}
	return nil
}

// mountCgroups mounts the node's own cgroups as the root of each hierarchy.
func mountCgroups(hierarchies []hierarchy) error {
	if len(hierarchies) == 0 {
		return mountCgroupV2()
	}
	if err := mountFilesystem("tmpfs", cgroupRoot, ""); err != nil {
		return err
	}
	for _, h := range hierarchies {
		options := h.controllers
		if strings.HasPrefix(options, "name=") {
			options = "none," + options
		}
		if err := mountFilesystem("cgroup", h.getMountPoint(), options); err != nil {
			return err
		}
	}
	return nil
}

func mountCgroupV2() error {
	if err := mountFilesystem("cgroup2", cgroupRoot, ""); err != nil {
		return err
	}
	// The root can delegate its controllers to the pods' cgroups only once it holds no process.
	leaf := filepath.Join(cgroupRoot, "system")
	if err := os.Mkdir(leaf, 0o755); err != nil {
		return err
	}
	for _, pid := range []int{os.Getppid(), os.Getpid()} {
		if err := writeTextFile(filepath.Join(leaf, "cgroup.procs"), strconv.Itoa(pid)); err != nil {
			return err
		}
	}
	controllers, err := os.ReadFile(cgroupRoot + "/cgroup.controllers")
	if err != nil {
		return err
	}
	return writeTextFile(cgroupRoot+"/cgroup.subtree_control", "+"+strings.Join(strings.Fields(string(controllers)), " +"))
}

func removeCgroups(root string) error {
	list, err := os.ReadFile(getCgroupListPath(root))
	if err != nil {
		return ignoreMissing(err)
	}
	var dirs []string
	for top := range strings.SplitSeq(string(list), "\n") {
		err := filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return ignoreMissing(err)
		})
		if err != nil {
			return err
		}
	}
	for _, dir := range slices.Backward(dirs) {
		if err := ignoreMissing(syscall.Rmdir(dir)); err != nil {
			return &fs.PathError{Op: "rmdir", Path: dir, Err: err}
		}
	}
	return nil
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func writeTextFile(path, text string) error { return os.WriteFile(path, []byte(text), 0o644) }
