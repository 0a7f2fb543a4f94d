// Package clitest runs the CLI and the web console in the calling process, for the tests and the benchmark.
package clitest

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"sallyport.dev/sallyport/internal/cli"
	"sallyport.dev/sallyport/test/testenv"
)

// User is the global flags, such as --kubeconfig and --as, that each command of one user takes.
type User []string

// NewAdmin returns the development cluster's administrator, with namespace as the default namespace.
func NewAdmin(namespace string) User {
	return User{"--kubeconfig", testenv.KubeconfigPath(), "-n", namespace}
}

// ImpersonateUser returns a copy of u that impersonates the named user.
func (u User) ImpersonateUser(name string) User { return slices.Concat(u, []string{"--as", name}) }

// BuildCommandLine returns the argv of a command. The user's flags come before args, because the arguments after --
// belong to another program.
func (u User) BuildCommandLine(args ...string) []string {
	return slices.Concat([]string{"sallyport"}, u, args)
}

// Run runs a command of the CLI in this process.
func (u User) Run(ctx context.Context, stdin string, args ...string) testenv.Output {
	var stdout, stderr strings.Builder
	exitCode := cli.Run(ctx, u.BuildCommandLine(args...), strings.NewReader(stdin), &stdout, &stderr)
	return testenv.Output{Stdout: stdout.String(), Stderr: stderr.String(), ExitCode: exitCode}
}

// CheckCommand runs command, which is split at whitespace, and returns its standard output followed by its standard
// error. It returns an error unless the command exits with exitCode and prints each of substrings.
func (u User) CheckCommand(ctx context.Context, command string, exitCode int, substrings ...string) (string, error) {
	result := u.Run(ctx, "", strings.Fields(command)...)
	output := result.Stdout + result.Stderr
	if result.ExitCode != exitCode || slices.ContainsFunc(substrings, func(substring string) bool { return !strings.Contains(output, substring) }) {
		return output, fmt.Errorf("sallyport %s: expected exit code %d and the output %q, got exit code %d:\n%.4000s", command, exitCode, substrings, result.ExitCode, output)
	}
	return output, nil
}

// Start runs a command until ctx is canceled, and streams its standard output.
func (u User) Start(ctx context.Context, args ...string) *bufio.Reader {
	reader, writer := io.Pipe()
	context.AfterFunc(ctx, func() { reader.Close() })
	go func() {
		var stderr strings.Builder
		exitCode := cli.Run(ctx, u.BuildCommandLine(args...), strings.NewReader(""), writer, &stderr)
		writer.CloseWithError(fmt.Errorf("sallyport %s exited with code %d: %s", args[0], exitCode, &stderr))
	}()
	return bufio.NewReader(reader)
}

// StartConsole runs `sallyport ui` until ctx is canceled, and returns the URL that it printed.
func (u User) StartConsole(ctx context.Context) (string, error) {
	address, err := u.Start(ctx, "ui").ReadString('\n')
	return strings.TrimSpace(address), err
}
