package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"sallyport.dev/sallyport/internal/cli/doctor"
	"sallyport.dev/sallyport/internal/cli/printer"
	"sallyport.dev/sallyport/internal/text/sanitize"
)

func newDoctorCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "doctor",
		Short:   "Diagnose the installation and suggest fixes",
		Long:    "Diagnose the installation and suggest fixes. The command is read-only. It exits with 1 if a check fails or cannot run.",
		Example: "  sallyport doctor\n  sallyport doctor -o json",
		Args:    cobra.NoArgs,
	}
	format := addOutputFlag(cmd)
	a.addOperatorNamespaceFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		c, err := a.loadCluster()
		if err != nil {
			return err
		}
		namespace, err := a.findOperatorNamespace(cmd.Context(), c, a.namespaceFlag())
		if err != nil {
			return err
		}
		findings := doctor.Doctor{Client: c, Discovery: c.clientset.Discovery(), Namespace: namespace, Now: time.Now()}.RunChecks(cmd.Context())
		if *format == printer.Text {
			printFindings(a.out, findings)
		} else if err := printer.PrintValue(a.out, *format, findings); err != nil {
			return err
		}
		if slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Health == doctor.Failed || f.Health == doctor.Unknown }) {
			return exitFailure
		}
		return nil
	}
	return cmd
}

func printFindings(out io.Writer, findings []doctor.Finding) {
	colorize := printer.NewColorizer(out)
	styles := map[doctor.Health]printer.Style{doctor.OK: printer.Green, doctor.Warning: printer.Yellow, doctor.Unknown: printer.Yellow, doctor.Failed: printer.Red}
	for _, finding := range findings {
		text := finding.Detail
		if finding.Remedy != "" {
			text += "\nTo fix it, " + finding.Remedy + "."
		}
		text = strings.ReplaceAll(sanitize.EscapeLines(text), "\n", "\n"+strings.Repeat(" ", 24))
		fmt.Fprintf(out, "%s %-14s %s\n", colorize(styles[finding.Health], fmt.Sprintf("%-8s", finding.Health)), finding.Check, text)
	}
}
