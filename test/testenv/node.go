package testenv

import (
	"context"
	"net"
	"os"
	"strings"
	"testing"

	"sallyport.dev/sallyport/hack/cluster/control"
)

const (
	// NodeIP is the address of the node, its API server (port 6443) and its DNS.
	NodeIP = control.NodeIP
	// OutsideIP is the address of the outside host, a network namespace that simulates the internet for the node.
	// The cluster's DNS resolves any name under outside.test to it, and forwards queries for other names under .test
	// to its port 53.
	OutsideIP = control.OutsideIP
)

// ListenOutside listens for TCP on the outside host. The address is like ":443", or ":0" for any free port.
func ListenOutside(ctx context.Context, address string) (net.Listener, error) {
	return openSocket(ctx, control.Request{Op: control.ListenOutside, Network: "tcp4", Address: defaultToOutsideIP(address)}, net.FileListener)
}

// ListenOutsideUDP listens for UDP on the outside host.
func ListenOutsideUDP(ctx context.Context, address string) (net.PacketConn, error) {
	return openSocket(ctx, control.Request{Op: control.ListenOutside, Network: "udp4", Address: defaultToOutsideIP(address)}, net.FilePacketConn)
}

// defaultToOutsideIP fills in the host, so that a listener's Addr is one that pods can dial.
func defaultToOutsideIP(address string) string {
	if host, port, err := net.SplitHostPort(address); err == nil && host == "" {
		return net.JoinHostPort(OutsideIP, port)
	}
	return address
}

// DialFromNode reaches pods and Services, by IP or as NAME.NAMESPACE.svc.cluster.local. It has the type of
// http.Transport.DialContext. No NetworkPolicy applies to the node: use DialFromOutside to test one.
func DialFromNode(ctx context.Context, network, address string) (net.Conn, error) {
	return openSocket(ctx, control.Request{Op: control.DialFromNode, Network: network, Address: address}, net.FileConn)
}

// DialFromOutside dials from the outside host, which has a route to the pods' IPs.
func DialFromOutside(ctx context.Context, network, address string) (net.Conn, error) {
	return openSocket(ctx, control.Request{Op: control.DialFromOutside, Network: network, Address: address}, net.FileConn)
}

// RunOnNode runs a shell script as root in the node's namespaces, and returns its trimmed output. It also works in
// a cleanup function.
func RunOnNode(t testing.TB, script string) string {
	t.Helper()
	response, _, err := control.CallSupervisor(context.WithoutCancel(t.Context()), findRepositoryRoot(), control.Request{Op: control.RunScript, Script: script}, nil)
	RequireNoError(t, err)
	return strings.TrimSpace(string(response.Output))
}

// OpenPacketCapture returns a packet socket that receives the first bytes of each packet that arrives on an
// interface of the node.
func OpenPacketCapture(ctx context.Context) (*os.File, error) {
	_, socket, err := control.CallSupervisor(ctx, findRepositoryRoot(), control.Request{Op: control.CapturePackets}, nil)
	return socket, err
}

func openSocket[T any](ctx context.Context, request control.Request, wrap func(*os.File) (T, error)) (T, error) {
	_, socket, err := control.CallSupervisor(ctx, findRepositoryRoot(), request, nil)
	if err != nil {
		var zero T
		return zero, err
	}
	defer socket.Close()
	return wrap(socket)
}

// Component is one of the node's programs. One that has exited stays down until it is started.
type Component string

// The components into which tests inject faults. Any other component is named after its program.
const (
	Etcd           Component = "etcd"
	KubeAPIServer  Component = "kube-apiserver"
	Kubelet        Component = "kubelet"
	PolicyEnforcer Component = "network-policy" // The rules that it has programmed remain after it exits.
)

// Start starts the component if it has exited, and thaws it if it is frozen.
func (c Component) Start(ctx context.Context) error { return c.sendControlRequest(ctx, control.Start) }

// Stop sends SIGTERM to the component, and SIGKILL after a timeout, and waits until it has exited.
func (c Component) Stop(ctx context.Context) error { return c.sendControlRequest(ctx, control.Stop) }

// Kill sends SIGKILL to the component, and waits until it has exited.
func (c Component) Kill(ctx context.Context) error { return c.sendControlRequest(ctx, control.Kill) }

// Freeze suspends the component. Its connections stay open, and get no response.
func (c Component) Freeze(ctx context.Context) error {
	return c.sendControlRequest(ctx, control.Freeze)
}

// Thaw undoes Freeze.
func (c Component) Thaw(ctx context.Context) error { return c.sendControlRequest(ctx, control.Thaw) }

func (c Component) sendControlRequest(ctx context.Context, op control.Op) error {
	_, _, err := control.CallSupervisor(ctx, findRepositoryRoot(), control.Request{Op: op, Component: string(c)}, nil)
	return err
}

// RestoreNode starts and thaws every component, and waits until the cluster is ready.
func RestoreNode(ctx context.Context) error {
	_, _, err := control.CallSupervisor(ctx, findRepositoryRoot(), control.Request{Op: control.Resume}, nil)
	return err
}

// InjectFault applies action to a component, as in InjectFault(t, Etcd.Freeze), and restores the node after the test.
func InjectFault(t testing.TB, action func(context.Context) error) {
	t.Helper()
	RequirePrerequisites(t, CheckDevNode)
	registerCleanup(t, RestoreNode)
	RequireNoError(t, action(t.Context()))
}
