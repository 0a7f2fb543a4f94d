// Command reference writes the CLI's reference page from its help texts.
package main

import (
	"bytes"
	"cmp"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"sallyport.dev/sallyport/internal/cli"
)

const header = `# CLI reference

<!-- make generate writes this page from the help texts in internal/cli. -->

%[1]ssallyport%[1]s works on local files or with your own kubeconfig. Installed on the PATH as %[1]skubectl-sallyport%[1]s, it
also runs as %[1]skubectl sallyport%[1]s. %[1]ssallyport completion bash%[1]s (or zsh, fish, powershell) prints shell completion. Color is
used only on a terminal, and %[1]sNO_COLOR%[1]s turns it off.

| Command | Description |
|---|---|
`

const globalFlagsHeader = "\n## Global flags\n\nEvery command accepts these kubectl flags, which `sallyport options` also lists.\n"

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: reference FILE")
	}
	var page bytes.Buffer
	root := cli.NewCommandTree()
	fmt.Fprintf(&page, header, "`")
	commands := listSubcommands(root)
	for _, cmd := range commands {
		fmt.Fprintf(&page, "| [`%s`](#%s) | %s |\n", formatName(cmd), strings.ReplaceAll(formatName(cmd), " ", "-"), cmd.Short)
	}
	page.WriteString(globalFlagsHeader)
	root.PersistentFlags().VisitAll(func(flag *pflag.Flag) { flag.Hidden = false })
	writeFlags(&page, root.PersistentFlags())
	for _, cmd := range commands {
		fmt.Fprintf(&page, "\n## %s\n\n```\n%s\n```\n\n%s\n", formatName(cmd), cmd.UseLine(), cmp.Or(cmd.Long, cmd.Short+"."))
		writeFlags(&page, cmd.LocalNonPersistentFlags())
		if cmd.Example != "" {
			fmt.Fprintf(&page, "\n```sh%s\n```\n", strings.ReplaceAll("\n"+cmd.Example, "\n  ", "\n"))
		}
	}
	if err := os.WriteFile(os.Args[1], page.Bytes(), 0o644); err != nil {
		log.Fatal(err)
	}
}

func listSubcommands(parent *cobra.Command) (all []*cobra.Command) {
	for _, cmd := range parent.Commands() {
		if cmd.IsAvailableCommand() {
			all = append(append(all, cmd), listSubcommands(cmd)...)
		}
	}
	return all
}

func formatName(cmd *cobra.Command) string {
	return strings.TrimPrefix(cmd.CommandPath(), "sallyport ")
}

func writeFlags(page *bytes.Buffer, flags *pflag.FlagSet) {
	if flags.HasAvailableFlags() {
		page.WriteString("\n| Flag | Default | Description |\n|---|---|---|\n")
	}
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden {
			return
		}
		names, defaultValue := "`--"+flag.Name+"`", "`"+flag.DefValue+"`"
		if flag.Shorthand != "" {
			names = "`-" + flag.Shorthand + "`, " + names
		}
		switch flag.DefValue {
		case "", "[]", "false", "0", "0s":
			defaultValue = ""
		}
		_, usage := pflag.UnquoteUsage(flag)
		fmt.Fprintf(page, "| %s | %s | %s |\n", names, defaultValue, strings.ReplaceAll(usage, "|", `\|`))
	})
}
