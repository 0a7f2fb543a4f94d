package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"sallyport.dev/sallyport/hack/cluster/control"
)

// stopGracePeriod is short because the API server waits a minute for open watches.
const stopGracePeriod = 5 * time.Second

// component is one of the node's programs. It is restarted only on request, so that a test decides how long an
// outage lasts.
type component struct {
	name             string
	command          string
	readinessCommand string // A command that succeeds once the component works.

	mu      sync.Mutex
	process *os.Process
	running context.Context // Done once the process has exited.
}

func (c *component) handleOp(ctx context.Context, op control.Op) error {
	switch op {
	case control.Start:
		running, err := c.startProcess(ctx)
		if err != nil || c.readinessCommand == "" {
			return err
		}
		return retryUntilSuccess(running, func() error { return runCommand(running, strings.Fields(c.readinessCommand)...) })
	case control.Stop:
		c.stopProcess(syscall.SIGTERM)
		return nil
	case control.Kill:
		c.stopProcess(syscall.SIGKILL)
		return nil
	case control.Freeze:
		return c.sendSignal(syscall.SIGSTOP)
	case control.Thaw:
		return c.sendSignal(syscall.SIGCONT)
	default:
		return fmt.Errorf("unknown request %q", op)
	}
}

// startProcess starts the component, or sends SIGCONT if it is running. The returned context ends when it exits.
func (c *component) startProcess(ctx context.Context) (context.Context, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.process != nil && c.process.Signal(syscall.SIGCONT) == nil {
		return c.running, nil
	}
	flags := os.O_WRONLY | os.O_CREATE | os.O_APPEND
	if c.process == nil {
		flags |= os.O_TRUNC
	}
	output, err := os.OpenFile(filepath.Join(checkoutDir, ".cluster/log", c.name+".log"), flags, 0o644)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	args := strings.Fields(c.command)
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stdout, cmd.Stderr = output, output
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	running, exited := context.WithCancelCause(context.WithoutCancel(ctx))
	go func() { exited(errors.Join(fmt.Errorf("%s has exited", c.name), cmd.Wait())) }()
	c.process, c.running = cmd.Process, running
	return running, nil
}

func (c *component) sendSignal(signal syscall.Signal) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.process.Signal(signal); err != nil {
		return fmt.Errorf("%s: %w", c.name, err)
	}
	return nil
}

// stopProcess sends signal and waits for the process to exit. It kills the process after stopGracePeriod.
func (c *component) stopProcess(signal syscall.Signal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// Signals fail only if the process has already exited.
	_ = c.process.Signal(signal)
	_ = c.process.Signal(syscall.SIGCONT)
	select {
	case <-c.running.Done():
	case <-time.After(stopGracePeriod):
		_ = c.process.Kill()
		<-c.running.Done()
	}
}
