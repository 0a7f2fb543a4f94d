package sidecar

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"sallyport.dev/sallyport/internal/protocol"
)

// The shell's exit codes for a command that cannot run, and for one that a signal ends (plus the signal's number).
const exitCannotRun, exitSignalBase = 127, 128

// RunWithExitSentinel runs commandLine with this process's standard streams. It returns the command's exit code, with
// protocol.ExitSentinel in place of 0.
func RunWithExitSentinel(commandLine []string) int {
	// A terminal also sends these signals to the command, which decides whether to exit.
	signal.Notify(make(chan os.Signal, 1), os.Interrupt, syscall.SIGQUIT)
	command := exec.Command(commandLine[0], commandLine[1:]...)
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	err := command.Run()
	if err == nil {
		return protocol.ExitSentinel
	}
	exit, ran := errors.AsType[*exec.ExitError](err)
	if !ran {
		fmt.Fprintln(os.Stderr, err)
		return exitCannotRun
	}
	if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return exitSignalBase + int(status.Signal())
	}
	if exit.ExitCode() == protocol.ExitSentinel {
		return protocol.ExitSentinel + 1
	}
	return exit.ExitCode()
}
