package node

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"

	"sallyport.dev/sallyport/hack/cluster/control"
)

// supervisor runs the node's components, and serves the control socket.
type supervisor struct {
	components []*component
	kubeconfig []byte
	loaded     sync.Map // The size and time of each archive that has been imported.
}

func runSupervisor(ctx context.Context, root, tools string) error {
	api, err := openInheritedListener(apiFD)
	if err != nil {
		return err
	}
	requests, err := openInheritedListener(controlFD)
	if err != nil {
		return err
	}
	if err := prepareNode(ctx, root, tools); err != nil {
		return err
	}
	admin, err := os.ReadFile(adminKubeconfig)
	if err != nil {
		return err
	}
	s := supervisor{
		components: newComponents(),
		kubeconfig: bytes.ReplaceAll(admin, []byte(control.NodeIP+":6443"), []byte(api.Addr().String())),
	}
	if err := s.resumeComponents(ctx); err != nil {
		return err
	}
	failed := make(chan error)
	go func() { failed <- forwardAPI(api) }()
	go func() { failed <- s.serveRequests(ctx, requests.(*net.UnixListener)) }()
	return <-failed
}

func openInheritedListener(fd uintptr) (net.Listener, error) {
	file := os.NewFile(fd, "listener")
	defer file.Close()
	return net.FileListener(file)
}

func prepareNode(ctx context.Context, root, tools string) error {
	syscall.Umask(0o022)
	if err := syscall.Sethostname([]byte(nodeName)); err != nil {
		return err
	}
	if err := isolateFiles(root, tools); err != nil {
		return err
	}
	if err := os.Chdir(stateDir); err != nil {
		return err
	}
	if err := connectOutside(ctx); err != nil {
		return err
	}
	return writeConfig(ctx)
}

// resumeComponents returns once every component runs and the cluster can run pods.
func (s *supervisor) resumeComponents(ctx context.Context) error {
	for _, c := range s.components {
		if err := c.handleOp(ctx, control.Start); err != nil {
			return fmt.Errorf("failed to start %s: %w", c.name, err)
		}
	}
	for _, command := range []string{
		"kubectl apply --server-side --filename config/objects.yaml",
		"kubectl wait --for condition=Ready node/" + nodeName,
		"kubectl get serviceaccount/default configmap/kube-root-ca.crt",
	} {
		if err := retryUntilSuccess(ctx, func() error { return runCommand(ctx, strings.Fields(command)...) }); err != nil {
			return err
		}
	}
	return nil
}

func (s *supervisor) serveRequests(ctx context.Context, listener *net.UnixListener) error {
	for {
		conn, err := listener.AcceptUnix()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			if err := s.handleRequest(ctx, conn); err != nil {
				log.Print(err)
			}
		}()
	}
}

func (s *supervisor) handleRequest(ctx context.Context, conn *net.UnixConn) error {
	var request control.Request
	received, err := control.ReceiveMessage(conn, &request)
	if err != nil {
		return err
	}
	defer received.Close()

	var response control.Response
	var opened *os.File
	switch request.Op {
	case control.Resume:
		response.Kubeconfig, err = s.kubeconfig, s.resumeComponents(ctx)
	case control.LoadImage:
		err = s.loadImage(ctx, received)
	case control.RunScript:
		if response.Output, err = exec.CommandContext(ctx, "sh", "-ec", request.Script).CombinedOutput(); err != nil {
			err = fmt.Errorf("%s: %w: %s", request.Script, err, response.Output)
		}
	case control.CapturePackets:
		opened, err = openCapture()
	case control.DialFromNode:
		opened, err = dialSocket(ctx, request.Network, request.Address)
	case control.DialFromOutside:
		opened, err = openOnOutsideHost(func() (*os.File, error) { return dialSocket(ctx, request.Network, request.Address) })
	case control.ListenOutside:
		opened, err = openOnOutsideHost(func() (*os.File, error) { return listenSocket(request.Network, request.Address) })
	default:
		err = s.controlComponent(ctx, request)
	}
	defer opened.Close()
	if err != nil {
		response.Error = err.Error()
	}
	return control.SendMessage(conn, response, opened)
}

func (s *supervisor) loadImage(ctx context.Context, archive *os.File) error {
	info, err := archive.Stat()
	if err != nil {
		return err
	}
	version := [2]int64{info.Size(), info.ModTime().UnixNano()}
	if _, ok := s.loaded.Load(version); ok {
		return nil
	}
	load := exec.CommandContext(ctx, "ctr", "--namespace", "k8s.io", "images", "import", "-")
	load.Stdin = archive
	if err := runWithOutput(load); err != nil {
		return err
	}
	s.loaded.Store(version, true)
	return nil
}

func (s *supervisor) controlComponent(ctx context.Context, request control.Request) error {
	var names []string
	for _, c := range s.components {
		if c.name == request.Component {
			return c.handleOp(ctx, request.Op)
		}
		names = append(names, c.name)
	}
	return fmt.Errorf("no component is named %q; the components are %s", request.Component, strings.Join(names, ", "))
}
