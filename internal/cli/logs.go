package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/cli/printer"
	"sallyport.dev/sallyport/internal/sandbox"
)

func newLogsCommand(a *app) *cobra.Command {
	var options corev1.PodLogOptions
	cmd := &cobra.Command{
		Use:               "logs WORKSPACE",
		Short:             "Print the logs of a workspace's agent",
		Long:              "Print the logs of a workspace's agent. Control characters are escaped before they reach a terminal.",
		Example:           "  sallyport logs coder -f",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeNames(&v1alpha1.AgentWorkspaceList{}),
	}
	cmd.Flags().BoolVarP(&options.Follow, "follow", "f", false, "Stream the logs until the agent exits")
	cmd.Flags().BoolVarP(&options.Previous, "previous", "p", false, "Print the logs of the container before its last restart")
	tail := cmd.Flags().Int64("tail", -1, "Number of most recent lines to print; -1 prints all")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := a.loadCluster()
		if err != nil {
			return err
		}
		workspace, err := c.getWorkspaceWithPod(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		if *tail >= 0 {
			options.TailLines = tail
		}
		return a.printAgentLog(cmd.Context(), c, workspace, options)
	}
	return cmd
}

func (a *app) printAgentLog(ctx context.Context, c *cluster, workspace *v1alpha1.AgentWorkspace, options corev1.PodLogOptions) error {
	options.Container = sandbox.AgentContainer
	log, err := c.clientset.CoreV1().Pods(workspace.Namespace).GetLogs(getPodKey(workspace).Name, &options).Stream(ctx)
	if err != nil {
		return fmt.Errorf("failed to read the logs of workspace %s: %w", workspace.Name, err)
	}
	defer log.Close()
	_, err = io.Copy(printer.SanitizeIfTerminal(a.out), log)
	return err
}
