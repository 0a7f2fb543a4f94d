package nodeagent

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"
)

// podCgroup finds a pod's UID in a cgroup path. The kubelet's systemd driver writes its hyphens as underscores.
var podCgroup = regexp.MustCompile(`[/-]pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})`)

// rootUID matches the status of a process whose real user is root. The kernel escapes a newline in its name.
var rootUID = regexp.MustCompile(`(?m)^Uid:\s+0\s`)

// A processTable finds the network namespaces of pods in the node's /proc. That needs no container runtime's socket.
type processTable struct {
	directory string
	// nodeNamespace must never get a sandbox's rules.
	nodeNamespace os.FileInfo
}

// A podNamespace identifies a pod's network namespace. Inode numbers are reused, so it also names one process.
type podNamespace struct {
	pid  string
	info os.FileInfo
}

// listPodProcesses returns the IDs of the processes in each pod's cgroup.
func (t processTable) listPodProcesses() (map[types.UID][]string, error) {
	entries, err := os.ReadDir(t.directory)
	if err != nil {
		return nil, fmt.Errorf("failed to list the node's processes: %w", err)
	}
	processes := map[types.UID][]string{}
	for _, entry := range entries {
		if _, err := strconv.Atoi(entry.Name()); err != nil {
			continue
		}
		cgroups, _ := os.ReadFile(filepath.Join(t.directory, entry.Name(), "cgroup")) // The process may have exited.
		if uid := parsePodUID(cgroups); uid != "" {
			processes[uid] = append(processes[uid], entry.Name())
		}
	}
	return processes, nil
}

// parsePodUID returns the UID of the pod that a process's cgroup file names, or "". It takes the innermost, since
// the node may itself run in a pod.
func parsePodUID(cgroups []byte) types.UID {
	for line := range strings.Lines(string(cgroups)) {
		if found := podCgroup.FindAllStringSubmatch(line, -1); found != nil {
			return types.UID(strings.ReplaceAll(found[len(found)-1][1], "_", "-"))
		}
	}
	return ""
}

// openNamespace opens the network namespace of process pid, or returns nil if that is not a container of the pod.
// A runtime's own processes share the pod's cgroup, but run as root, and no container of a sandbox does.
func (t processTable) openNamespace(pod types.UID, pid string) (*os.File, podNamespace) {
	// Files that are opened through one descriptor describe one process, even if its ID is reused meanwhile.
	process, err := os.Open(filepath.Join(t.directory, pid))
	if err != nil {
		return nil, podNamespace{}
	}
	defer process.Close()
	status := readFileAt(process, "status")
	if status == nil || rootUID.Match(status) || parsePodUID(readFileAt(process, "cgroup")) != pod {
		return nil, podNamespace{}
	}
	namespace, err := openFileAt(process, "ns/net")
	if err != nil {
		return nil, podNamespace{}
	}
	info, err := namespace.Stat()
	if err != nil || os.SameFile(info, t.nodeNamespace) {
		_ = namespace.Close()
		return nil, podNamespace{}
	}
	return namespace, podNamespace{pid: pid, info: info}
}

// isCurrent reports whether the process through which namespace was found is still in it.
func (t processTable) isCurrent(namespace podNamespace) bool {
	info, err := os.Stat(filepath.Join(t.directory, namespace.pid, "ns/net"))
	return err == nil && os.SameFile(info, namespace.info)
}

// openFileAt follows the links of /proc/PID/ns, which os.Root rejects.
func openFileAt(directory *os.File, name string) (*os.File, error) {
	descriptor, err := unix.Openat(int(directory.Fd()), name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(descriptor), name), nil
}

// readFileAt returns nil if the process has exited.
func readFileAt(directory *os.File, name string) []byte {
	file, err := openFileAt(directory, name)
	if err != nil {
		return nil
	}
	defer file.Close()
	content, err := io.ReadAll(file)
	if err != nil {
		return nil
	}
	return content
}
