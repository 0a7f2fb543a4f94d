package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"sallyport.dev/sallyport/hack/cluster/control"
)

// The file descriptors that launchNode passes to the later stages.
const (
	apiFD = 3 + iota
	controlFD
	lockFD
)

// Main runs one stage.
func Main(ctx context.Context, args []string) error {
	switch {
	case len(args) == 4 && args[0] == "launch":
		uid, err := strconv.Atoi(args[3])
		if err != nil {
			return err
		}
		return launchNode(ctx, args[1], args[2], uid)
	case len(args) == 3 && args[0] == "init" && os.Getpid() == 1:
		return runInit(args[1], args[2])
	case len(args) == 3 && args[0] == "supervise" && os.Getppid() == 1:
		return runSupervisor(ctx, args[1], args[2])
	case len(args) == 2 && args[0] == "destroy":
		return destroyNode(ctx, args[1])
	}
	return errors.New("the node's stages are started by `cluster up` and `cluster down`")
}

func launchNode(ctx context.Context, root, tools string, uid int) error {
	if err := destroyNode(ctx, root); err != nil {
		return err
	}
	state := control.StateDir(root)
	if err := os.Mkdir(state, 0o700); err != nil {
		return err
	}
	// Only the user may access it, since the control socket grants root privileges.
	if err := os.Chown(state, uid, -1); err != nil {
		return err
	}
	lock, err := tryLock(state)
	if err != nil {
		return err
	}
	api, err := getListenerFile(net.Listen("tcp", "127.0.0.1:0"))
	if err != nil {
		return err
	}
	requests, err := getListenerFile(net.Listen(control.Network, control.SocketPath(root)))
	if err != nil {
		return err
	}
	if err := os.Chown(control.SocketPath(root), uid, -1); err != nil {
		return err
	}
	output, err := os.Create(filepath.Join(root, ".cluster/log/node.log"))
	if err != nil {
		return err
	}

	cmd := newStageCommand("init", root, tools)
	cmd.Stdout, cmd.Stderr = output, output
	cmd.ExtraFiles = []*os.File{api, requests, lock}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Setsid:     true,
		Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("failed to create the node's namespaces: %w", err)
	}
	if _, err := fmt.Fprint(lock, cmd.Process.Pid); err != nil {
		return errors.Join(err, cmd.Process.Kill())
	}
	return nil
}

func runInit(root, tools string) error {
	syscall.CloseOnExec(lockFD)
	if err := joinNewCgroups(root); err != nil {
		return err
	}
	cmd := newStageCommand("supervise", root, tools)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.ExtraFiles = []*os.File{os.NewFile(apiFD, "api"), os.NewFile(controlFD, "control")}
	// With Unshareflags, Go also makes every mount private, so that none of the node's reaches the machine.
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWCGROUP}
	if err := cmd.Start(); err != nil {
		return err
	}
	for {
		pid, err := syscall.Wait4(-1, nil, 0, nil)
		if pid == cmd.Process.Pid || (err != nil && !errors.Is(err, syscall.EINTR)) {
			return errors.Join(errors.New("the supervisor has exited"), err)
		}
	}
}

func destroyNode(ctx context.Context, root string) error {
	state := control.StateDir(root)
	if _, err := os.Stat(state); os.IsNotExist(err) {
		return nil
	}
	if err := retryUntilSuccess(ctx, func() error { return killInit(state) }); err != nil {
		return err
	}
	if err := retryUntilSuccess(ctx, func() error { return removeCgroups(root) }); err != nil {
		return err
	}
	return os.RemoveAll(state)
}

// killInit kills the node's init process, and returns nil once it has exited. Init holds the lock on its pid file
// until it exits, so the PID cannot belong to another process while the lock is held.
func killInit(state string) error {
	lock, err := tryLock(state)
	if err == nil {
		return lock.Close()
	}
	if !errors.Is(err, syscall.EWOULDBLOCK) {
		return err
	}
	text, err := os.ReadFile(filepath.Join(state, "pid"))
	if err != nil {
		return err
	}
	pid, err := strconv.Atoi(string(text))
	if err != nil {
		return fmt.Errorf("failed to read the node's pid: %w", err)
	}
	return errors.Join(fmt.Errorf("process %d is still running", pid), syscall.Kill(pid, syscall.SIGKILL))
}

func tryLock(state string) (*os.File, error) {
	file, err := os.OpenFile(filepath.Join(state, "pid"), os.O_RDWR|os.O_CREATE, 0o644)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// newStageCommand returns the command for a stage. Its environment is minimal, so that the user's proxy variables and
// kubeconfig do not affect the node.
func newStageCommand(args ...string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", append([]string{Subcommand}, args...)...)
	cmd.Args[0] = "sallyport-cluster"
	cmd.Dir = "/"
	cmd.Env = []string{
		"PATH=" + toolsDir + "/bin:/usr/sbin:/usr/bin:/sbin:/bin",
		"HOME=" + stateDir,
		"KUBECONFIG=" + adminKubeconfig,
	}
	return cmd
}

func getListenerFile(listener net.Listener, err error) (*os.File, error) {
	if err != nil {
		return nil, err
	}
	return listener.(socket).File()
}

func runCommand(ctx context.Context, args ...string) error {
	return runWithOutput(exec.CommandContext(ctx, args[0], args[1:]...))
}

func runWithOutput(cmd *exec.Cmd) error {
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", strings.Join(cmd.Args, " "), err, output)
	}
	return nil
}

// retryUntilSuccess calls try until it returns nil. After 3 minutes it returns the last error.
func retryUntilSuccess(ctx context.Context, try func() error) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	for {
		err := try()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return errors.Join(context.Cause(ctx), err)
		case <-time.After(200 * time.Millisecond):
		}
	}
}
