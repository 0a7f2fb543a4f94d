package cli

import (
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/cli/printer"
	"sallyport.dev/sallyport/internal/cli/probe"
	"sallyport.dev/sallyport/internal/protocol/probeapi"
)

func newProbeCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "probe WORKSPACE",
		Short: "Test the isolation of a running workspace",
		Long: `Test the isolation of a running workspace, from inside its agent's container and with its pod's identity.

The probe targets only canaries (harmless test targets) and the cluster's own API server and DNS, and calls no real
tool. If an attempt's canary is not running, the result is unknown, never blocked.

Exit status: 0 all attempts were blocked, 1 any attempt leaked or is unknown, 2 error.`,
		Example:           "  sallyport probe coder -n parser",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeNames(&v1alpha1.AgentWorkspaceList{}),
	}
	format := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := a.loadCluster()
		if err != nil {
			return err
		}
		clients := probe.Cluster{Client: c.WithWatch, Clientset: c.clientset, Config: c.config}
		ctx, stop := newInterruptContext(cmd.Context())
		defer stop()
		rows, err := probe.Run(ctx, clients, types.NamespacedName{Namespace: c.namespace, Name: args[0]})
		if ctx.Err() != nil {
			return exitInterrupted
		}
		if err != nil {
			return err
		}
		counts := map[probeapi.Result]int{}
		for _, row := range rows {
			counts[row.Result]++
		}
		if *format == printer.Text {
			err = a.printAttempts(rows, counts)
		} else {
			err = printer.PrintEach(a.out, *format, rows)
		}
		if err == nil && counts[probeapi.Blocked] < len(rows) {
			return exitFailure
		}
		return err
	}
	return cmd
}

func (a *app) printAttempts(rows []probeapi.Row, counts map[probeapi.Result]int) error {
	table := printer.NewTable(a.out, "AREA", "ATTEMPT", "RESULT", "BLOCKED BY", "DETAIL")
	for _, row := range rows {
		table.AddRow(row.Area, row.Attempt, row.Result, row.Layer, row.Detail)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	_, err := fmt.Fprintf(a.out, "\n%d blocked, %d leaked, %d unknown\n", counts[probeapi.Blocked], counts[probeapi.Leak], counts[probeapi.Unknown])
	return err
}
