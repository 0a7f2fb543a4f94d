package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/cli/podexec"
	"sallyport.dev/sallyport/internal/cli/printer"
	"sallyport.dev/sallyport/internal/cli/transfer"
	"sallyport.dev/sallyport/internal/sandbox"
	"sallyport.dev/sallyport/internal/text/sanitize"
)

// copyPath is an argument of sallyport cp: a path in workspace, or a local path if workspace is empty.
type copyPath struct {
	workspace, path string
	// contentsOnly is true if the path ended in a dot, which selects the directory's contents.
	contentsOnly bool
	// mustBeDirectory is true if the path ended in a slash.
	mustBeDirectory bool
}

var workspacePathPattern = regexp.MustCompile(`^([a-z0-9][-a-z0-9.]*):(.*)$`)

func parseCopyPath(text string) copyPath {
	match, hasTrailingSlash := workspacePathPattern.FindStringSubmatch(text), strings.HasSuffix(filepath.ToSlash(text), "/")
	if match == nil || filepath.VolumeName(text) != "" {
		return copyPath{path: filepath.Clean(text), contentsOnly: filepath.Base(text) == "." || filepath.Base(text) == "..", mustBeDirectory: hasTrailingSlash}
	}
	p := copyPath{workspace: match[1], path: path.Clean(match[2]), contentsOnly: path.Base(match[2]) == ".", mustBeDirectory: hasTrailingSlash}
	if !path.IsAbs(p.path) {
		p.path = path.Join(sandbox.WorkspaceDir, p.path)
	}
	return p
}

func newCopyCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cp SOURCE TARGET",
		Short: "Copy a file or directory into or out of a workspace",
		Long: `Copy as cp -r does. One side is WORKSPACE:PATH, where a relative path starts at /workspace. The image needs tar.

Copying in taints the workspace, unless you pass --trusted. Copying out writes only below the target, and skips
devices, pipes and links that point outside the target.

Exit status: 0 copied, 1 some entries were skipped, 2 error.`,
		Example: `  sallyport cp issue.md coder:
  sallyport cp --trusted ./config coder:/home/agent/.config
  sallyport cp coder:reports/. ./reports`,
		Args: cobra.ExactArgs(2),
	}
	trusted := cmd.Flags().Bool("trusted", false, "Do not taint the workspace: no attacker can have written these files")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		source, target := parseCopyPath(args[0]), parseCopyPath(args[1])
		if (source.workspace == "") == (target.workspace == "") {
			return errors.New("exactly one side must be WORKSPACE:PATH; write a local name with a colon as ./NAME")
		}
		c, err := a.loadCluster()
		if err != nil {
			return err
		}
		if source.workspace != "" {
			return a.copyOut(cmd.Context(), c, source, target)
		}
		return a.copyIn(cmd.Context(), c, source, target, *trusted)
	}
	return cmd
}

func (a *app) copyIn(ctx context.Context, c *cluster, source, target copyPath, trusted bool) error {
	info, err := os.Stat(source.path)
	if err != nil {
		return err // A mistyped path must not taint the workspace, since a taint is permanent.
	}
	workspace, err := c.getRunningWorkspace(ctx, target.workspace)
	if err != nil {
		return err
	}
	directory, name := target.path, filepath.Base(source.path)
	err = podexec.Run(ctx, c.config, getPodKey(workspace), []string{"test", "-d", directory}, remotecommand.StreamOptions{Stderr: io.Discard})
	switch _, notDirectory := errors.AsType[exec.CodeExitError](err); {
	case notDirectory && target.mustBeDirectory && !info.IsDir():
		return fmt.Errorf("%s is not a directory in workspace %s", target.path, workspace.Name)
	case notDirectory:
		directory, name = path.Split(target.path)
	case err != nil:
		return err
	case source.contentsOnly:
		name = "."
	}
	if !trusted {
		if err := a.taintWorkspace(ctx, c, workspace, "sallyport cp"); err != nil {
			return err
		}
	}
	reader, writer := io.Pipe()
	packResult := make(chan error, 1)
	go func() {
		packResult <- transfer.WriteArchive(writer, source.path, name)
		_ = writer.Close()
	}()
	err = a.runTar(ctx, c, workspace, remotecommand.StreamOptions{Stdin: reader}, "-x", "-C", directory)
	_ = reader.Close()
	if packErr := <-packResult; !errors.Is(packErr, io.ErrClosedPipe) {
		err = errors.Join(packErr, err)
	}
	return err
}

func (a *app) copyOut(ctx context.Context, c *cluster, source, target copyPath) error {
	workspace, err := c.getRunningWorkspace(ctx, source.workspace)
	if err != nil {
		return err
	}
	directory, name := path.Split(source.path)
	if source.contentsOnly || name == "" {
		directory, name = source.path, "."
	}
	if info, err := os.Stat(target.path); err == nil && info.IsDir() {
		target.path = filepath.Join(target.path, name)
	} else if target.mustBeDirectory {
		target.path += string(filepath.Separator)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() {
		_ = writer.CloseWithError(a.runTar(ctx, c, workspace, remotecommand.StreamOptions{Stdout: writer}, "-c", "-C", directory, "./"+name))
	}()
	skipped, err := transfer.ExtractArchive(reader, name, target.path)
	if err == nil || errors.Is(err, io.EOF) {
		// Drain the stream to get tar's exit status, which alone shows whether it could read every file.
		if _, tarErr := io.Copy(io.Discard, reader); tarErr != nil {
			err = tarErr
		}
	}
	if err == nil && len(skipped) > 0 {
		fmt.Fprintln(a.errOut, "skipped as unsafe to copy:", sanitize.EscapeLine(strings.Join(skipped, ", ")))
		return exitFailure
	}
	return err
}

func (a *app) runTar(ctx context.Context, c *cluster, workspace *v1alpha1.AgentWorkspace, streams remotecommand.StreamOptions, mode string, args ...string) error {
	streams.Stderr = printer.SanitizeIfTerminal(a.errOut)
	if err := podexec.Run(ctx, c.config, getPodKey(workspace), append([]string{"tar", mode, "-f", "-"}, args...), streams); err != nil {
		return fmt.Errorf("failed to run tar in workspace %s: %w", workspace.Name, err)
	}
	return nil
}
