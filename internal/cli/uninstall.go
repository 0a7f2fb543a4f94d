package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"sallyport.dev/sallyport/internal/uninstall"
)

func newUninstallCommand(a *app) *cobra.Command {
	var (
		confirmed bool
		timeout   time.Duration
	)
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Stop every sandbox and remove the operator",
		Long: `Stop the operator and every sandbox in the cluster, then remove Sallyport's finalizers, webhooks and roles.

The CRDs, your objects, the volumes, the audit log and the sandboxes' NetworkPolicies are kept. The tool servers'
ingress policies are deleted. If Helm installed Sallyport, use helm uninstall, which does the same.`,
		Example: "  sallyport uninstall --yes",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := a.loadCluster()
			if err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
			defer cancel()
			namespace, err := a.findOperatorNamespace(ctx, c, a.namespaceFlag())
			if err != nil {
				return err
			}
			if !confirmed {
				return fmt.Errorf("this stops every agent in the cluster at %s, and removes the operator from %s; pass --yes to confirm", c.config.Host, namespace)
			}
			uninstaller := uninstall.Uninstaller{Client: c, Namespace: namespace, Progress: func(step string) { fmt.Fprintln(a.out, step) }}
			if err = uninstaller.StopAndRelease(ctx); err == nil {
				err = uninstaller.DeleteRemainingObjects(ctx)
			}
			if err != nil {
				return errors.Join(err, errors.New("the uninstall is incomplete; it is safe to run again"))
			}
			_, err = fmt.Fprintln(a.out, "Sallyport is uninstalled. Its CRDs, your objects and the volumes remain.")
			return err
		},
	}
	cmd.Flags().BoolVar(&confirmed, "yes", false, "Confirm the uninstall; without it, nothing is changed")
	cmd.Flags().DurationVar(&timeout, "timeout", 5*time.Minute, "How long to wait for pods to stop")
	return cmd
}
