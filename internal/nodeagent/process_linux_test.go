package nodeagent

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"sallyport.dev/sallyport/test/testenv"
)

const (
	podUID      types.UID = "0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0"
	otherPodUID types.UID = "11111111-2222-3333-4444-555555555555"
	systemdUID            = "0f1e2d3c_4b5a_6978_8796_a5b4c3d2e1f0"
)

var cgroupFiles = map[string]string{
	"v1 with cgroupfs":             "9:name=systemd:/\n4:memory:/kubepods/burstable/pod" + string(podUID) + "/abc\n0::/\n",
	"v2 with systemd":              "0::/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod" + systemdUID + ".slice/cri-containerd-abc.scope\n",
	"v2 from a cgroup namespace":   "0::/../../kubepods-burstable-pod" + systemdUID + ".slice/crio-abc.scope/container\n",
	"on a node that runs in a pod": "0::/kubepods/pod" + string(otherPodUID) + "/abc/kubepods/pod" + string(podUID) + "/def\n",
}

func TestPodUIDIsFoundInEachCgroupLayout(t *testing.T) {
	for name, cgroups := range cgroupFiles {
		t.Run(name, func(t *testing.T) {
			if got := parsePodUID([]byte(cgroups)); got != podUID {
				t.Errorf("got %q", got)
			}
		})
	}
	if got := parsePodUID([]byte("0::/system.slice/kubelet.service\n")); got != "" {
		t.Errorf("a process of the node has the pod UID %q", got)
	}
}

func FuzzParsedPodUIDOccursInTheFile(f *testing.F) {
	for _, cgroups := range cgroupFiles {
		f.Add(cgroups)
	}
	f.Fuzz(func(t *testing.T, cgroups string) {
		if uid := parsePodUID([]byte(cgroups)); uid != "" && !strings.Contains(strings.ReplaceAll(cgroups, "_", "-"), "pod"+string(uid)) {
			t.Errorf("got %q", uid)
		}
	})
}

func TestOnlyTheNamespaceOfAPodsContainerIsOpened(t *testing.T) {
	for name, test := range map[string]struct {
		pod             types.UID
		status          string
		inNodeNamespace bool
		expected        bool
	}{
		"container":                   {podUID, "Name:\tpause\nUid:\t65535\t65535\n", false, true},
		"name that imitates root":     {podUID, "Name:\t\\nUid:\t0\t\nUid:\t1000\t1000\n", false, true},
		"container of another pod":    {otherPodUID, "Name:\tpause\nUid:\t65535\t65535\n", false, false},
		"process of the runtime":      {podUID, "Name:\tconmon\nUid:\t0\t0\n", false, false},
		"process in the node's stack": {podUID, "Name:\tpause\nUid:\t65535\t65535\n", true, false},
	} {
		t.Run(name, func(t *testing.T) {
			table := processTable{directory: t.TempDir()}
			process := filepath.Join(table.directory, "42")
			testenv.RequireNoError(t, os.MkdirAll(filepath.Join(process, "ns"), 0o755))
			for file, content := range map[string]string{"status": test.status, "cgroup": "0::/kubepods/pod" + string(test.pod) + "/abc\n", "ns/net": ""} {
				testenv.RequireNoError(t, os.WriteFile(filepath.Join(process, file), []byte(content), 0o644))
			}
			nodeNamespace := table.directory
			if test.inNodeNamespace {
				nodeNamespace = filepath.Join(process, "ns/net")
			}
			var err error
			table.nodeNamespace, err = os.Stat(nodeNamespace)
			testenv.RequireNoError(t, err)

			file, namespace := table.openNamespace(podUID, "42")
			defer file.Close()
			if opened := file != nil; opened != test.expected || table.isCurrent(namespace) != test.expected {
				t.Errorf("opened: %t, expected %t", opened, test.expected)
			}
		})
	}
}
