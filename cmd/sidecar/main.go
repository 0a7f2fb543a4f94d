// Command sidecar runs beside each agent. It keeps the agent from starting until the pod's network is isolated, and
// then relays its requests to the gateway. Copies of the executable run in other containers, with the subcommands that
// package protocol defines: the bridge of a stdio tool server, the probe, and the exit sentinel.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"syscall"
	"time"

	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/internal/sidecar"
	"sallyport.dev/sallyport/internal/sidecar/bridge"
	"sallyport.dev/sallyport/internal/sidecar/escape"
	"sallyport.dev/sallyport/internal/sidecar/isolationcheck"
)

func main() {
	// The manager copies the last line of the log into the workspace's status.
	log.SetFlags(0)
	// Each agent has a sidecar, so memory matters more than GC time. Most of its heap is garbage.
	debug.SetGCPercent(50)

	if len(os.Args) > 2 && os.Args[1] == protocol.ExitSentinelCommand {
		os.Exit(sidecar.RunWithExitSentinel(os.Args[2:]))
	}

	var exit *exec.ExitError
	switch err := runSubcommand(); {
	case errors.Is(err, sidecar.ErrNotIsolated):
		log.Print(err)
		os.Exit(protocol.ExitNotIsolated)
	case errors.As(err, &exit):
		os.Exit(exit.ExitCode())
	case err != nil:
		log.Fatal(err)
	}
}

func runSubcommand() error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	switch args := os.Args[1:]; {
	case len(args) == 2 && args[0] == protocol.InstallCommand:
		return bridge.InstallExecutable(args[1])
	case len(args) > 1 && args[0] == protocol.BridgeCommand:
		return bridge.Run(ctx, fmt.Sprintf(":%d", protocol.BridgePort), args[1:])
	case len(args) == 1 && args[0] == protocol.BridgeReadyCommand:
		conn, err := net.Dial("tcp", fmt.Sprintf("127.0.0.1:%d", protocol.BridgePort))
		if err != nil {
			return err
		}
		return conn.Close()
	case len(args) == 1 && args[0] == protocol.ProbeCommand:
		return escape.RunProbe(ctx, os.Stdin, os.Stdout)
	}
	return runSidecar(ctx)
}

func runSidecar(ctx context.Context) error {
	if err := bridge.InstallExecutable(protocol.ProbeProgram); err != nil {
		log.Printf("sallyport probe will not work in this pod: %v", err)
	}
	relay, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", protocol.SidecarPort))
	if err != nil {
		return err
	}
	gate, err := net.Listen("tcp", fmt.Sprintf(":%d", protocol.SidecarGatePort))
	if err != nil {
		return err
	}
	nodeAddresses, err := isolationcheck.ParseAddresses(os.Getenv(protocol.NodeAddressesVariable))
	if err != nil {
		return err
	}
	return sidecar.Run(ctx, sidecar.Options{
		RelayListener:   relay,
		GateListener:    gate,
		Dir:             protocol.SidecarDir,
		TrustBundlePath: protocol.TrustBundle,
		Warm:            os.Getenv(protocol.WarmVariable) == "true",
		RefreshInterval: 5 * time.Second,

		GateTimeout:     20 * time.Second,
		FirewallTimeout: selectFirewallTimeout(),
		NodeAddresses:   nodeAddresses,
	})
}

// selectFirewallTimeout returns how long the start gate waits for the pod firewall before it checks routes instead.
// That is unlimited unless the installation has no node agent or the pod has a RuntimeClass.
func selectFirewallTimeout() time.Duration {
	nodeAgent, _ := os.ReadFile(filepath.Join(protocol.SidecarDir, protocol.NodeAgentFile)) // A missing file means that it is enabled.
	switch {
	case string(nodeAgent) == "false":
		return 0
	case os.Getenv(protocol.RuntimeClassVariable) != "":
		// The runtime may have a network stack of its own, which the node's rules do not filter.
		return 10 * time.Second
	}
	return math.MaxInt64
}
