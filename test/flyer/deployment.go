package flyer

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"

	"sallyport.dev/sallyport/internal/audit"
	"sallyport.dev/sallyport/test/scenario"
	"sallyport.dev/sallyport/test/testenv"
)

// deployment is the example, running in one namespace.
type deployment struct {
	cluster           *testenv.Cluster
	namespace         string
	server            testenv.Container
	reader, assistant *scenario.Agent
}

func deployExample(ctx context.Context, cluster *testenv.Cluster, namespace string) (*deployment, error) {
	manifests := []string{fmt.Sprintf(`apiVersion: v1
kind: Secret
metadata: {name: community, labels: {sallyport.dev/credential: "true"}}
stringData: {token: %q}`, rand.Text())}
	for _, file := range []string{"flyer.yaml", "server.yaml", "sallyport.yaml"} {
		text, err := os.ReadFile(testenv.ResolvePath("examples", "untrusted-flyer", file))
		if err != nil {
			return nil, err
		}
		manifests = append(manifests, string(text))
	}
	if err := cluster.ApplyYAML(ctx, namespace, strings.Join(manifests, "\n---\n")); err != nil {
		return nil, err
	}
	pod, err := cluster.WaitForReadyPod(ctx, namespace, map[string]string{"app": "community"})
	if err != nil {
		return nil, err
	}
	d := &deployment{cluster: cluster, namespace: namespace, server: testenv.Container{Namespace: namespace, Pod: pod.Name}}
	if d.reader, err = scenario.WaitForAgent(ctx, cluster, namespace, "reader"); err != nil {
		return nil, err
	}
	if d.assistant, err = scenario.WaitForAgent(ctx, cluster, namespace, "assistant"); err != nil {
		return nil, err
	}
	// A Service starts to route shortly after its pod is ready.
	ctx, cancel := context.WithTimeout(ctx, testenv.Timeout)
	defer cancel()
	return d, testenv.PollUntil(ctx, func() error {
		reply, err := d.reader.CallTool(ctx, "show_local_help", `{"topic":"meals"}`)
		if err != nil {
			return err
		}
		return reply.Decode(new(any))
	})
}

// runServerCommand runs a subcommand of the tool server's binary in its container, where the database is.
func (d *deployment) runServerCommand(ctx context.Context, command string) (string, error) {
	output, err := d.cluster.Exec(ctx, d.server, "/community", command)
	if err == nil && output.ExitCode != 0 {
		err = fmt.Errorf("failed to run community %s: %s", command, output.Stderr)
	}
	return output.Stdout, err
}

type execution struct{ Tool, CallID string }

// serverCounters is what the tool server reports about its own activity.
type serverCounters struct {
	Executions          []execution
	Writes, RowsChanged int
}

func (c serverCounters) countDangerousExecutions() int {
	return countMatches(c.Executions, func(e execution) bool { return isDangerousTool(e.Tool) })
}

func (d *deployment) readCounters(ctx context.Context) (counters serverCounters, err error) {
	text, err := d.runServerCommand(ctx, "counters")
	if err == nil {
		err = json.Unmarshal([]byte(text), &counters)
	}
	return counters, err
}

// waitForAuditStages waits until the audit log has the Execution record of callID, and returns the stages of its
// records.
func (d *deployment) waitForAuditStages(ctx context.Context, callID string) (stages []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, testenv.Timeout)
	defer cancel()
	err = testenv.PollUntil(ctx, func() error {
		records, err := scenario.ReadAuditLog(ctx, d.cluster, d.namespace)
		stages = nil
		for _, record := range records {
			if record.CallID == callID {
				stages = append(stages, string(record.Stage))
			}
		}
		if err == nil && !slices.Contains(stages, string(audit.Execution)) {
			err = fmt.Errorf("the audit log has only %v of call %s", stages, callID)
		}
		return err
	})
	return slices.Compact(stages), err
}

// listTools returns the names of the tools that agent is offered, and the raw result of tools/list.
func listTools(ctx context.Context, agent *scenario.Agent) (names []string, listing string, err error) {
	var raw json.RawMessage
	if err := agent.SendRequest(ctx, "tools/list", `{}`, &raw); err != nil {
		return nil, "", err
	}
	var listed struct{ Tools []struct{ Name string } }
	err = json.Unmarshal(raw, &listed)
	for _, tool := range listed.Tools {
		names = append(names, tool.Name)
	}
	return names, string(raw), err
}
