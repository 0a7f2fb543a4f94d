package node

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"sallyport.dev/sallyport/hack/cluster/control"
)

const (
	podCIDR     = "10.244.0.0/24"
	serviceCIDR = "10.96.0.0/16"
	apiAddress  = "127.0.0.1:6443"
	dialTimeout = 30 * time.Second
)

// socket is any listener or connection of package net.
type socket interface {
	io.Closer
	File() (*os.File, error)
}

// connectOutside gives the node its only link, which ends at the outside host.
func connectOutside(ctx context.Context) error {
	for _, command := range []string{
		"netns add outside",
		"link add eth0 type veth peer name eth0 netns outside",
		"link set lo up",
		"link set eth0 up",
		"address add " + control.NodeIP + "/24 dev eth0",
		"route add default via " + control.OutsideIP,
		"-n outside link set lo up",
		"-n outside link set eth0 up",
		"-n outside address add " + control.OutsideIP + "/24 dev eth0",
		"-n outside route add " + podCIDR + " via " + control.NodeIP,
	} {
		if err := runCommand(ctx, strings.Fields("ip "+command)...); err != nil {
			return err
		}
	}
	return writeTextFile("/proc/sys/net/ipv4/ip_forward", "1")
}

// openOnOutsideHost opens a socket from a thread in the outside host's namespace.
func openOnOutsideHost(open func() (*os.File, error)) (file *os.File, err error) {
	namespace, err := os.Open("/run/netns/outside")
	if err != nil {
		return nil, err
	}
	defer namespace.Close()
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // Never unlocked, so the thread ends with the goroutine.
		if err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err == nil {
			file, err = open()
		}
	}()
	<-done
	return file, err
}

func listenSocket(network, address string) (*os.File, error) {
	if strings.HasPrefix(network, "udp") {
		return detachSocket(net.ListenPacket(network, address))
	}
	return detachSocket(net.Listen(network, address))
}

// dialSocket connects to address, and resolves names with the cluster's DNS.
func dialSocket(ctx context.Context, network, address string) (*os.File, error) {
	dialer := net.Dialer{
		Timeout:       dialTimeout,
		FallbackDelay: -1, // A fallback would dial from another thread, and so from another namespace.
		Resolver: &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, control.NodeIP+":53")
		}},
	}
	return detachSocket(dialer.DialContext(ctx, network, address))
}

// detachSocket returns a duplicate of the descriptor of opened, and closes opened.
func detachSocket(opened any, err error) (*os.File, error) {
	if err != nil {
		return nil, err
	}
	defer opened.(socket).Close()
	return opened.(socket).File()
}

// forwardAPI relays the machine's loopback port to the API server.
func forwardAPI(listener net.Listener) error {
	for {
		client, err := listener.Accept()
		if err != nil {
			return errors.Join(errors.New("failed to forward the API"), err)
		}
		go func() {
			defer client.Close()
			server, err := net.Dial("tcp", apiAddress)
			if err != nil {
				return
			}
			go func() {
				defer server.Close()
				_, _ = io.Copy(server, client)
			}()
			_, _ = io.Copy(client, server)
		}()
	}
}
