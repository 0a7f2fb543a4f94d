package nodeagent

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// runOnDisposableThread runs function on a thread that exits afterwards, so that it may change the thread's namespace.
func runOnDisposableThread(function func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		result <- function()
	}()
	return <-result
}

// findProbeSources returns the addresses from which the node, and so the kubelet, reaches the pod in namespace.
func findProbeSources(namespace *os.File) ([]netip.Addr, error) {
	var podAddresses []net.Addr
	err := runOnDisposableThread(func() (err error) {
		if err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err == nil {
			podAddresses, err = net.InterfaceAddrs()
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("failed to list the pod's addresses: %w", err)
	}
	var sources []netip.Addr
	for _, address := range podAddresses {
		network, ok := address.(*net.IPNet)
		if !ok || !network.IP.IsGlobalUnicast() {
			continue
		}
		// Connecting a UDP socket looks up the route, and sends nothing. A secondary interface may have no route.
		if conn, err := net.DialUDP("udp", nil, &net.UDPAddr{IP: network.IP, Port: 1}); err == nil {
			sources = append(sources, conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap())
			_ = conn.Close()
		}
	}
	if len(sources) == 0 {
		return nil, errors.New("the node has no route to any address of the pod")
	}
	return sources, nil
}

// CheckKernel loads a firewall into a temporary network namespace, to show at start that the node can run it.
func CheckKernel() error {
	var namespace *os.File
	err := runOnDisposableThread(func() (err error) {
		if err = unix.Unshare(unix.CLONE_NEWNET); err == nil {
			namespace, err = os.Open("/proc/thread-self/ns/net")
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("failed to create a network namespace, which needs CAP_SYS_ADMIN: %w", err)
	}
	defer namespace.Close()
	if err := (firewall{servesTools: true}).loadRules(namespace); err != nil {
		return fmt.Errorf("%w; the node needs a kernel with nf_tables and nft_reject_inet", err)
	}
	return nil
}
