package harness

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"sallyport.dev/sallyport/test/testenv"
)

// startControlPlane starts etcd and the API server. envtest starts each through a script that records its process ID
// and arguments, which envtest does not expose and a test needs to signal or restart it.
func (h *Harness) startControlPlane() (err error) {
	for _, program := range []string{"etcd", "kube-apiserver"} {
		script := fmt.Sprintf("#!/bin/sh\nprintf '%%s\\n' $$ %[1]q \"$@\" >\"$0.started\"\nexec %[1]q \"$@\"\n", testenv.ResolvePath("bin", program))
		if err := os.WriteFile(filepath.Join(h.Dir, program), []byte(script), 0o700); err != nil {
			return err
		}
	}
	h.APIServer, err = testenv.StartAPIServer(func(env *envtest.Environment) {
		env.BinaryAssetsDirectory = h.Dir
		env.ControlPlane.GetAPIServer().Configure().Set("service-cluster-ip-range", h.networkPrefix+".0.0/20")
	})
	if err != nil {
		return err
	}
	transport, err := rest.TransportFor(h.Config)
	if err != nil {
		return err
	}
	var etcdErr error
	h.Etcd, etcdErr = h.adoptProcess("etcd", NewHTTPCheck(h.Env.ControlPlane.Etcd.URL.JoinPath("health").String()))
	h.KubeAPIServer, err = h.adoptProcess("kube-apiserver", newHTTPCheckWithTransport(transport, strings.TrimSuffix(h.Config.Host, "/")+"/readyz"))
	return errors.Join(etcdErr, err)
}

// adoptProcess returns the Process of the program that envtest has started.
func (h *Harness) adoptProcess(program string, checkReady func() error) (*Process, error) {
	started, err := os.ReadFile(filepath.Join(h.Dir, program+".started"))
	if err != nil {
		return nil, err
	}
	lines := strings.Split(strings.TrimSpace(string(started)), "\n")
	pid, err := strconv.Atoi(lines[0])
	if err != nil {
		return nil, err
	}
	p := h.NewProcess(program, checkReady, lines[1:]...)
	p.process, err = os.FindProcess(pid)
	return p, err
}
