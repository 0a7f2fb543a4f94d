package faults

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/test/harness"
	"sallyport.dev/sallyport/test/scenario"
	"sallyport.dev/sallyport/test/testenv"
)

const (
	approver = "approver@example.com"
	// maxLimitedWrites is the maxWrites of the tool put_limited.
	maxLimitedWrites = 20
)

var toolServerManifests = `
apiVersion: sallyport.dev/v1alpha1
kind: ToolServer
metadata: {name: fake}
spec:
  mcp: {serviceRef: {name: fake, port: 8080}, path: /mcp}
  tools:
  - name: get
    effect: Read
    content: Trusted
    timeout: 2m
    inputSchema: &arguments
      type: object
      required: [job]
      properties:
        job: {type: string}
        region: {type: string}
        key: {type: string}
        dry_run: {type: boolean}
        millis: {type: integer}
        fail: {type: boolean}
        bytes: {type: integer}
        log_bytes: {type: integer}
        note: {}
  - name: get_tree
    effect: Read
    content: Trusted
    inputSchema:
      type: object
      properties: {job: {type: string}, note: {$ref: "#/$defs/tree"}}
      $defs:
        tree:
          oneOf:
          - {type: string}
          - {type: array, maxItems: 1, items: {$ref: "#/$defs/tree"}}
          - {type: array, minItems: 2, items: {$ref: "#/$defs/tree"}}
  - {name: put, effect: Write, content: Trusted, timeout: 5s, inputSchema: *arguments, idempotencyKeyArgument: key}
  - {name: put_slowly, effect: Write, content: Trusted, timeout: 2m, inputSchema: *arguments}
  - {name: put_limited, effect: Write, content: Trusted, timeout: 5s, inputSchema: *arguments, idempotencyKeyArgument: key}
  - {name: send, effect: External, content: Trusted, timeout: 5s, inputSchema: *arguments}
  - {name: delete, effect: Irreversible, content: Trusted, timeout: 5s, inputSchema: *arguments, dryRunArgument: dry_run}
---
apiVersion: sallyport.dev/v1alpha1
kind: ToolGrant
metadata: {name: fake}
spec:
  workspaces: {selector: {matchLabels: {team: fake}}}
  serverRef: {name: fake}
  rules:
  - name: work
    tools: [get, get_tree, put, put_slowly, delete]
    where: &where [{argument: /job, schema: {type: string, pattern: "^job-"}}]
  - {name: send, tools: [send], where: *where, approval: {mode: Never}}
  - {name: limited, tools: [put_limited], where: *where, limits: {maxWrites: ` + strconv.Itoa(maxLimitedWrites) + `}}
---
` + scenario.FormatApproverBinding(approver)

const baseRego = `package sallyport
deny contains "production is off limits" if input.call.arguments.region == "production"
`

// fixture is a private harness with a tool server, an egress host, gateways, and workspaces that may use them all.
type fixture struct {
	*harness.Harness
	namespace      string
	journalPath    string
	toolProcess    *harness.Process
	host           egressHost
	gateways       []*harness.Gateway
	approverClient *testenv.Cluster
}

func newFixture(t *testing.T, replicaCount int) *fixture {
	testenv.RequirePrerequisites(t, testenv.CheckAPIServerBinaries)
	ctx, f := t.Context(), &fixture{host: startEgressHost(t)}
	var err error
	f.Harness, err = harness.Start(ctx)
	testenv.RequireNoError(t, err)
	t.Cleanup(func() { testenv.RequireNoError(t, f.Stop()) })
	f.namespace, err = f.CreateNamespace(ctx, "fake")
	testenv.RequireNoError(t, err)
	f.approverClient, err = f.ImpersonateUser(approver)
	testenv.RequireNoError(t, err)
	address, err := f.CreateService(ctx, f.namespace, "fake")
	testenv.RequireNoError(t, err)
	self, err := os.Executable()
	testenv.RequireNoError(t, err)
	f.journalPath = filepath.Join(f.Dir, "journal")
	f.toolProcess = f.NewProcess("tool", harness.NewHTTPCheck("http://"+address), self, toolServerCommand, address, f.journalPath)
	testenv.RequireNoError(t, f.toolProcess.Start(ctx))
	testenv.WaitUntil(t, func() error { return f.ApplyYAML(ctx, f.namespace, toolServerManifests) })
	for ordinal := range replicaCount {
		gateway, err := f.StartGateway(ctx, ordinal, "--allowed-range="+f.host.address.IP.String())
		testenv.RequireNoError(t, err)
		f.gateways = append(f.gateways, gateway)
	}
	return f
}

func formatPolicy(name, spec string) string {
	return fmt.Sprintf("apiVersion: sallyport.dev/v1alpha1\nkind: AgentPolicy\nmetadata: {name: %s}\nspec: {%s}", name, spec)
}

func (f *fixture) applyPolicy(t *testing.T, spec string) {
	testenv.WaitUntil(t, func() error { return f.ApplyYAML(t.Context(), "", formatPolicy("fake", spec)) })
}

// createWorkspace creates the named workspace, and returns its pod's client once each gateway serves it.
func (f *fixture) createWorkspace(t *testing.T, name string) *harness.PodClient {
	testenv.WaitUntil(t, func() error {
		return f.ApplyYAML(t.Context(), f.namespace, `
apiVersion: sallyport.dev/v1alpha1
kind: AgentWorkspace
metadata: {name: `+name+`, labels: {team: fake}}
spec: {subject: agent@example.com, inputs: Trusted, sandbox: {image: agent}, egress: `+fmt.Sprintf(hostRules, f.host.address.IP, f.host.address.Port)+`}`)
	})
	pod, err := f.NewPodClient(t.Context(), f.namespace, name)
	testenv.RequireNoError(t, err)
	t.Cleanup(pod.HTTP.CloseIdleConnections)
	for _, gateway := range f.gateways {
		testenv.WaitUntil(t, func() error { return checkCallSucceeds(t.Context(), pod, gateway, "get", toolArguments{Job: "job-0"}) })
	}
	return pod
}

func callTool(ctx context.Context, pod *harness.PodClient, gateway *harness.Gateway, tool string, arguments toolArguments) (scenario.Reply, error) {
	return pod.CallTool(ctx, gateway.URL(), "fake_"+tool, arguments.String())
}

// checkCallSucceeds calls tool, and returns an error if the request fails or the reply is an error.
func checkCallSucceeds(ctx context.Context, pod *harness.PodClient, gateway *harness.Gateway, tool string, arguments toolArguments) error {
	reply, err := callTool(ctx, pod, gateway, tool, arguments)
	if err == nil && reply.IsError {
		err = fmt.Errorf("%s failed: %s", tool, reply.Text())
	}
	return err
}

func (f *fixture) listInvocations(ctx context.Context, options ...client.ListOption) ([]v1alpha1.ToolInvocation, error) {
	var list v1alpha1.ToolInvocationList
	err := f.List(ctx, &list, append(options, client.InNamespace(f.namespace))...)
	return list.Items, err
}

// scrapeMetrics returns the metrics of the program p, keyed by name and labels.
func scrapeMetrics(t *testing.T, p *harness.Process) map[string]float64 {
	response, err := http.Get("http://" + net.JoinHostPort(p.Host, "8080") + "/metrics")
	if err != nil {
		t.Fatalf("%v\n%s", err, p.ReadLogTail())
	}
	defer response.Body.Close()
	values := map[string]float64{}
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		name, text, _ := strings.Cut(lines.Text(), " ")
		if value, err := strconv.ParseFloat(text, 64); err == nil {
			values[name] = value
		}
	}
	return values
}
