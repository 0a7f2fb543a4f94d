package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/cli/podexec"
	"sallyport.dev/sallyport/internal/cli/printer"
)

// streamOptions holds --stdin and --tty. The command's output streams are always attached.
type streamOptions struct{ stdin, tty bool }

func addStreamFlags(cmd *cobra.Command) *streamOptions {
	var options streamOptions
	cmd.Flags().BoolVarP(&options.stdin, "stdin", "i", false, "Pass standard input to the command")
	cmd.Flags().BoolVarP(&options.tty, "tty", "t", false, "Allocate a TTY; its output, including escape sequences, is not filtered")
	return &options
}

// validateStdin returns an error if --tty is set and stdin is not a terminal.
func (options streamOptions) validateStdin(stdin io.Reader) error {
	if options.tty && !printer.IsTerminal(stdin) {
		return errors.New("--tty requires standard input to be a terminal")
	}
	return nil
}

func newExecCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "exec WORKSPACE [-- COMMAND...]",
		Short: "Run a command, or open a shell, in a workspace",
		Long: `Run a command in a workspace's agent container, with the same isolation and permissions. With no command, open sh.
Without --tty, control characters are escaped before they reach a terminal.

--stdin taints the workspace before any input is sent, unless you pass --trusted. So does a pipe or a file on the
standard input of sh. The command line does not, nor does what you type into sh or with --tty alone.

Exit status: that of the command, or 2 for an error.`,
		Example: `  sallyport exec coder
  sallyport exec coder -- git status
  sallyport exec -i coder -- git apply <untrusted.patch`,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: a.completeNames(&v1alpha1.AgentWorkspaceList{}),
	}
	options := addStreamFlags(cmd)
	trusted := cmd.Flags().Bool("trusted", false, "Do not taint the workspace: no attacker can have written the standard input")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := a.loadCluster()
		if err != nil {
			return err
		}
		workspace, err := c.getRunningWorkspace(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		command := args[1:]
		if len(command) == 0 {
			command, *options = []string{"sh"}, streamOptions{stdin: options.stdin || !printer.IsTerminal(a.in), tty: printer.IsTerminal(a.in)}
		}
		if err := options.validateStdin(a.in); err != nil {
			return err
		}
		if options.stdin && !*trusted {
			if err := a.taintWorkspace(cmd.Context(), c, workspace, "sallyport exec"); err != nil {
				return err
			}
		}
		return a.execInWorkspace(cmd.Context(), c, workspace, command, *options)
	}
	return cmd
}

// execInWorkspace runs command in the agent container, and returns a nonzero exit status as an exitCode. options
// must have been validated for a.in.
func (a *app) execInWorkspace(ctx context.Context, c *cluster, workspace *v1alpha1.AgentWorkspace, command []string, options streamOptions) error {
	streams := remotecommand.StreamOptions{Stdout: printer.SanitizeIfTerminal(a.out), Stderr: printer.SanitizeIfTerminal(a.errOut)}
	if options.stdin {
		streams.Stdin = a.in
	}
	if options.tty {
		descriptor := int(a.in.(*os.File).Fd())
		previousState, err := term.MakeRaw(descriptor)
		if err != nil {
			return err
		}
		defer func() { _ = term.Restore(descriptor, previousState) }()
		streams = remotecommand.StreamOptions{Stdin: a.in, Stdout: a.out, Tty: true}
		if printer.IsTerminal(a.out) {
			done := make(chan struct{})
			defer close(done)
			streams.TerminalSizeQueue = &terminalSizeQueue{descriptor: int(a.out.(*os.File).Fd()), done: done}
		}
	}
	err := podexec.Run(ctx, c.config, getPodKey(workspace), command, streams)
	if exit, exited := errors.AsType[exec.CodeExitError](err); exited {
		return exitCode(exit.Code)
	}
	return err
}

// terminalSizeQueue implements remotecommand.TerminalSizeQueue by polling, since Windows has no signal for a resize.
type terminalSizeQueue struct {
	descriptor int
	done       <-chan struct{}
	last       remotecommand.TerminalSize
}

func (s *terminalSizeQueue) Next() *remotecommand.TerminalSize {
	for {
		width, height, err := term.GetSize(s.descriptor)
		if size := (remotecommand.TerminalSize{Width: uint16(width), Height: uint16(height)}); err == nil && size != s.last {
			s.last = size
			return &size
		}
		select {
		case <-s.done:
			return nil
		case <-time.After(100 * time.Millisecond):
		}
	}
}
