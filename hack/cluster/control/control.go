// Package control is the protocol of the development node's supervisor. The supervisor runs as root and passes sockets
// in the node's namespaces to the user who started it, so that tests need no privileges.
package control

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// The addresses of the node's only link. The outside host is a network namespace that stands for the internet.
const (
	NodeIP    = "198.51.100.2"
	OutsideIP = "198.51.100.1"
)

// Op is the operation of a Request.
type Op string

// Requests about the whole node.
const (
	// Resume waits until the node has booted, starts or continues every component, and returns the kubeconfig.
	Resume Op = "resume"
	// LoadImage imports the image archive that is sent with the request.
	LoadImage Op = "load-image"
	// RunScript runs a shell script as root in the node's namespaces, and returns its output.
	RunScript Op = "run-script"
)

// Requests that return a socket.
const (
	ListenOutside   Op = "listen-outside"
	DialFromOutside Op = "dial-from-outside"
	DialFromNode    Op = "dial-from-node"
	CapturePackets  Op = "capture-packets"
)

// Requests about one component.
const (
	Start  Op = "start"
	Stop   Op = "stop"
	Kill   Op = "kill"
	Freeze Op = "freeze"
	Thaw   Op = "thaw"
)

// Request is the one message that a client sends on a connection.
type Request struct {
	Op        Op     `json:"op"`
	Component string `json:"component,omitempty"`
	Network   string `json:"network,omitempty"`
	Address   string `json:"address,omitempty"`
	Script    string `json:"script,omitempty"`
}

// Response is the one message that the supervisor sends on a connection.
type Response struct {
	Error      string `json:"error,omitempty"`
	Kubeconfig []byte `json:"kubeconfig,omitempty"`
	Output     []byte `json:"output,omitempty"`
}

// Network is the type of the supervisor's socket. It preserves message boundaries.
const Network = "unixpacket"

const maxMessageBytes = 64 << 10

// ClusterName returns a name for the cluster of the checkout at root, which differs between checkouts.
func ClusterName(root string) string {
	sum := sha256.Sum256([]byte(root))
	return fmt.Sprintf("sallyport-%x", sum[:4])
}

// StateDir returns the directory of the node's root-owned files. It is outside the checkout, so that the user can
// always delete the checkout.
func StateDir(root string) string { return filepath.Join("/var/lib", ClusterName(root)) }

// SocketPath returns the path of the supervisor's socket.
func SocketPath(root string) string { return filepath.Join(StateDir(root), "control.sock") }

// CallSupervisor sends request, with an optional file, to the node of the checkout at root. The caller closes the
// returned file, if any.
func CallSupervisor(ctx context.Context, root string, request Request, file *os.File) (Response, *os.File, error) {
	conn, err := net.DialUnix(Network, nil, &net.UnixAddr{Name: SocketPath(root)})
	if err != nil {
		return Response{}, nil, fmt.Errorf("the development node is not running (make cluster-up): %w", err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()

	if err := SendMessage(conn, request, file); err != nil {
		return Response{}, nil, err
	}
	var response Response
	received, err := ReceiveMessage(conn, &response)
	if err == nil && response.Error != "" {
		err = errors.New(response.Error)
	}
	if err != nil {
		return Response{}, nil, fmt.Errorf("request %s to the development node failed: %w", request.Op, err)
	}
	return response, received, nil
}

// SendMessage writes message as JSON, and passes the descriptor of file unless that is nil.
func SendMessage(conn *net.UnixConn, message any, file *os.File) error {
	data, err := json.Marshal(message)
	if err != nil {
		return err
	}
	var rights []byte
	if file != nil {
		rights = syscall.UnixRights(int(file.Fd()))
	}
	_, _, err = conn.WriteMsgUnix(data, rights, nil)
	return err
}

// ReceiveMessage decodes one message, and returns the file that was passed with it, or nil.
func ReceiveMessage(conn *net.UnixConn, message any) (file *os.File, err error) {
	data, rights := make([]byte, maxMessageBytes), make([]byte, syscall.CmsgSpace(4))
	size, rightsSize, _, _, err := conn.ReadMsgUnix(data, rights)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(data[:size], message); err != nil {
		return nil, err
	}
	headers, err := syscall.ParseSocketControlMessage(rights[:rightsSize])
	if err != nil || len(headers) == 0 {
		return nil, err
	}
	fds, err := syscall.ParseUnixRights(&headers[0])
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fds[0]), "passed"), nil
}
