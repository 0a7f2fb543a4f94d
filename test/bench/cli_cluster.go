package main

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"slices"
	"strings"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/test/testenv"
)

// clusterCommands pairs each row name with the arguments of a CLI command that needs the development cluster. The two
// cp commands must stay last and in this order: the second downloads the file that the first uploads.
var clusterCommands = [][2]string{
	{"cli-pending", "pending"},
	{"cli-tools", "tools --workspace clerk"},
	{"cli-call", "call get order=ord_1 region=eu --workspace clerk"},
	{"cli-audit", "audit --workspace clerk"},
	{"cli-doctor", "doctor"},
	{"cli-probe", "probe clerk"},
	{"cli-logs", "logs clerk"},
	{"cli-exec", "exec clerk -- true"},
	{"cli-run", "run --template cold -- true"},
	{"cli-cp-in-50mb", "cp --trusted large clerk:"},
	{"cli-cp-out-50mb", "cp clerk:large back"},
}

func listRowNames(commands [][2]string) (rows []string) {
	for _, command := range commands {
		rows = append(rows, command[0])
	}
	return rows
}

// measureClusterCommands measures clusterCommands against the workspace that compareAgentCalls created.
func (f *nodeFixture) measureClusterCommands(ctx context.Context, b *bench) error {
	if !slices.ContainsFunc(listRowNames(clusterCommands), b.isSelected) {
		return nil
	}
	cli, err := newCLIRunner(ctx)
	if err != nil {
		return err
	}
	defer os.RemoveAll(cli.dir)
	cli.flags = []string{"--kubeconfig=" + testenv.KubeconfigPath(), "--namespace=" + f.namespace}
	template := &v1alpha1.WorkspaceTemplate{ObjectMeta: f.newObjectMeta("cold")}
	template.Spec.Sandbox = newIdleSandbox()
	large := []byte(strings.Repeat(rand.Text(), 50_000_000/len(rand.Text())))
	if err := errors.Join(f.cluster.Create(ctx, template), cli.writeFiles(map[string][]byte{"large": large})); err != nil {
		return err
	}
	return cli.measureCommands(b, clusterCommands)
}
