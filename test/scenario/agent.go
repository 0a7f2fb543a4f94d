package scenario

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/gateway"
	"sallyport.dev/sallyport/internal/sandbox"
	"sallyport.dev/sallyport/test/testenv"
)

// Agent runs commands and MCP requests in a workspace's agent container, which must have sh and curl.
type Agent struct {
	cluster   *testenv.Cluster
	Container testenv.Container
}

// WaitForAgent waits until the named workspace is ready, and returns its agent.
func WaitForAgent(ctx context.Context, cluster *testenv.Cluster, namespace, name string) (*Agent, error) {
	var workspace v1alpha1.AgentWorkspace
	err := testenv.PollWithTimeout(ctx, func() error {
		if err := cluster.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, &workspace); err != nil {
			return err
		}
		if workspace.Status.Phase != v1alpha1.WorkspaceReady {
			return fmt.Errorf("workspace %s is not ready: %+v", name, workspace.Status.Conditions)
		}
		return nil
	})
	return &Agent{cluster, testenv.Container{Namespace: namespace, Pod: workspace.Status.Identity.PodName, Name: sandbox.AgentContainer}}, err
}

// RunScript runs script with sh, with arguments as its positional parameters.
func (a *Agent) RunScript(ctx context.Context, script string, arguments ...string) (testenv.Output, error) {
	return a.cluster.Exec(ctx, a.Container, append([]string{"sh", "-c", script, "sh"}, arguments...)...)
}

// SendRequest sends an MCP request to the sidecar, and decodes its result into result.
func (a *Agent) SendRequest(ctx context.Context, method, params string, result any) error {
	request := fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":%q,"params":%s}`, method, params)
	output, err := a.cluster.ExecWithInput(ctx, a.Container, strings.NewReader(request), "sh", "-c",
		`curl -sS "$SALLYPORT_MCP_URL" --data-binary @- -H 'Content-Type: application/json' -H 'Accept: application/json, text/event-stream'`)
	if err != nil {
		return err
	}
	var response struct{ Result json.RawMessage }
	if json.Unmarshal([]byte(output.Stdout), &response) != nil || response.Result == nil {
		return fmt.Errorf("the response to %s has no result: %s%s", method, output.Stdout, output.Stderr)
	}
	return json.Unmarshal(response.Result, result)
}

// CallTool calls tool by its exposed name. A denial is a Reply, not an error.
func (a *Agent) CallTool(ctx context.Context, tool, arguments string) (Reply, error) {
	var reply Reply
	err := a.SendRequest(ctx, "tools/call", fmt.Sprintf(`{"name":%q,"arguments":%s}`, tool, arguments), &reply)
	return reply, err
}

// StartCall calls tool in the background, for a call that requires approval. The returned function waits for the
// reply.
func (a *Agent) StartCall(ctx context.Context, tool, arguments string) func() (Reply, error) {
	var reply Reply
	done := make(chan error, 1)
	go func() {
		var err error
		reply, err = a.CallTool(ctx, tool, arguments)
		done <- err
	}()
	return func() (Reply, error) { err := <-done; return reply, err }
}

// Reply is the result of a tool call.
type Reply struct {
	Content           []struct{ Text string }
	StructuredContent json.RawMessage
	IsError           bool
	Meta              struct {
		Call gateway.CallMeta `json:"sallyport.dev/call"`
	} `json:"_meta"`
}

// Text returns the text blocks of the content, which are what a model reads.
func (r Reply) Text() string {
	var texts []string
	for _, block := range r.Content {
		texts = append(texts, block.Text)
	}
	return strings.Join(texts, "\n")
}

// Decode decodes the structured content into output. It returns an error if the call failed.
func (r Reply) Decode(output any) error {
	if r.IsError {
		return fmt.Errorf("the call failed: %s", r.Text())
	}
	return json.Unmarshal(r.StructuredContent, output)
}

// CheckDenied returns an error unless the call was denied with reason, in both its text and its metadata.
func (r Reply) CheckDenied(reason v1alpha1.Reason) error {
	if !r.IsError || r.Meta.Call.Reason != reason || !strings.HasPrefix(r.Text(), string(reason)) {
		return fmt.Errorf("expected a denial with the reason %s, got %s: %s", reason, r.Meta.Call.Reason, r.Text())
	}
	return nil
}
