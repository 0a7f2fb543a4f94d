// Package scenario runs the product's main use case, examples/fixtures, on the development cluster. Each scenario is a
// method of Example, such as RunDryRun. The demo prints their progress, and the end-to-end tests run each of them. A
// scenario logs only results that it has checked.
package scenario

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"sallyport.dev/sallyport/test/testenv"
)

// The names that examples/fixtures uses, and the user whom Deploy makes an approver.
const (
	Workspace  = "coder"
	Grant      = "parser-fixtures"
	ListTool   = "fixtures_test_fixture_list"
	DeleteTool = "fixtures_test_fixture_delete"
	Approver   = "approver@example.com"
)

// Example is examples/fixtures, deployed in its own namespace: a tool server, a workspace and a grant. Its methods
// return errors, because the demo has no testing.T.
type Example struct {
	Cluster   *testenv.Cluster
	Namespace string
	Agent     *Agent
	// Credential is the tool server's token.
	Credential string
	// Logf receives each line of progress.
	Logf func(format string, args ...any)
}

// Deploy applies the example in the empty namespace, and waits until the agent can call its tools.
func Deploy(ctx context.Context, cluster *testenv.Cluster, namespace string, logf func(string, ...any)) (*Example, error) {
	e := &Example{Cluster: cluster, Namespace: namespace, Credential: rand.Text(), Logf: logf}
	secret := fmt.Sprintf(`{apiVersion: v1, kind: Secret, stringData: {token: %q},
  metadata: {name: fixtures, labels: {sallyport.dev/credential: "true"}}}`, e.Credential)
	if err := e.ApplyManifests(ctx, secret, FormatApproverBinding(Approver)); err != nil {
		return nil, err
	}
	if err := e.applyExampleFiles(ctx, "server.yaml", "sallyport.yaml"); err != nil {
		return nil, err
	}
	var err error
	if e.Agent, err = WaitForAgent(ctx, cluster, namespace, Workspace); err != nil {
		return nil, err
	}
	return e, e.waitUntilListSucceeds(ctx)
}

// MustDeploy is Deploy for a test, in the namespace of f.
func MustDeploy(f *testenv.Fixture) *Example {
	f.T.Helper()
	example, err := Deploy(f.T.Context(), f.Cluster, f.Namespace, f.T.Logf)
	f.RequireNoError(err)
	return example
}

// ApplyManifests applies manifests in the example's namespace.
func (e *Example) ApplyManifests(ctx context.Context, manifests ...string) error {
	return e.Cluster.ApplyYAML(ctx, e.Namespace, "---\n"+strings.Join(manifests, "\n---\n"))
}

func (e *Example) applyExampleFiles(ctx context.Context, files ...string) error {
	for _, file := range files {
		manifests, err := os.ReadFile(testenv.ResolvePath("examples/fixtures", file))
		if err == nil {
			err = e.ApplyManifests(ctx, string(manifests))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (e *Example) waitUntilListSucceeds(ctx context.Context) error {
	return testenv.PollWithTimeout(ctx, func() error { _, err := e.listFixtures(ctx); return err })
}

// listFixtures calls the list tool as the agent, and returns each fixture's revision by ID.
func (e *Example) listFixtures(ctx context.Context) (map[string]int, error) {
	var output struct {
		Fixtures []struct {
			ID       string
			Revision int
		}
	}
	reply, err := e.Agent.CallTool(ctx, ListTool, `{}`)
	if err == nil {
		err = reply.Decode(&output)
	}
	revisions := map[string]int{}
	for _, fixture := range output.Fixtures {
		revisions[fixture.ID] = fixture.Revision
	}
	return revisions, err
}

// ListDeletions returns the arguments of each deletion in the tool server's own log, except dry runs.
func (e *Example) ListDeletions(ctx context.Context) ([]string, error) {
	pod, err := e.Cluster.WaitForReadyPod(ctx, e.Namespace, map[string]string{"app": "fixtures"})
	if err != nil {
		return nil, err
	}
	log, err := e.Cluster.GetLogs(ctx, testenv.Container{Namespace: e.Namespace, Pod: pod.Name})
	var deletions []string
	for line := range strings.Lines(log) {
		var entry struct {
			Tool      string
			Arguments json.RawMessage
		}
		if json.Unmarshal([]byte(line), &entry) == nil && entry.Tool == "test_fixture.delete" && !strings.Contains(string(entry.Arguments), `"dry_run":true`) {
			deletions = append(deletions, string(entry.Arguments))
		}
	}
	return deletions, err
}

// checkDeletionCount returns an error unless the tool server has logged expectedCount deletions of fixtures in total.
func (e *Example) checkDeletionCount(ctx context.Context, expectedCount int, fixtures ...string) error {
	deletions, err := e.ListDeletions(ctx)
	if err != nil {
		return err
	}
	count := 0
	for _, fixture := range fixtures {
		count += strings.Count(strings.Join(deletions, ""), `"`+fixture+`"`)
	}
	if count != expectedCount {
		return fmt.Errorf("the tool server's log has %d deletions of %v, expected %d: %q", count, fixtures, expectedCount, deletions)
	}
	e.Logf("the tool server's log has %d deletion(s) of %s, not counting dry runs", count, strings.Join(fixtures, " or "))
	return nil
}

// FormatDeletion returns the arguments of a deletion that is not a dry run.
func FormatDeletion(fixture string, revision int, idempotencyKey string) string {
	return fmt.Sprintf(`{"fixture_id":%q,"expected_revision":%d,"reason":"obsolete","dry_run":false,"idempotency_key":%q}`, fixture, revision, idempotencyKey)
}

// runSteps calls steps in order, and returns the first error.
func runSteps(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}
