package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/authz/decision"
	"sallyport.dev/sallyport/internal/authz/store"
	"sallyport.dev/sallyport/internal/cli/manifest"
)

const (
	fleetWorkspace = `---
{apiVersion: sallyport.dev/v1alpha1, kind: AgentWorkspace, metadata: {name: w%d, labels: {team: t%[1]d}}, spec: {inputs: Trusted, sandbox: {image: agent}}}
`
	// The format arguments of fleetGrant are the grant's name, spec.workspaces, the ToolServer and the tool.
	fleetGrant = `---
{apiVersion: sallyport.dev/v1alpha1, kind: ToolGrant, metadata: {name: %s}, spec: {workspaces: %s, serverRef: {name: %s},
  rules: [{name: own, tools: [%s], where: [{argument: /order, schema: {type: string, pattern: "^ord_[0-9]+$"}}]}]}}
`
)

// measureScale measures what the webhook and the gateway do between parsing a call and acting on it: the store lookup
// and the decision. It runs in this process, so that network latency cannot hide a difference.
func measureScale(ctx context.Context, b *bench) error {
	large, err := prepareDecisionMeasurement(ctx, 5000, 10_000)
	if err != nil {
		return err
	}
	small, err := prepareDecisionMeasurement(ctx, 10, 10)
	if err != nil {
		return err
	}
	return b.compareRow(Row{Name: "scale", Unit: "µs", Baseline: "the same with 10 workspaces and 10 grants"}, large, small)
}

// prepareDecisionMeasurement fills a store, and returns a function that measures the median decision time for a
// random workspace in microseconds. All workspaces share one namespace and one ToolServer. One grant selects each
// workspace by name, and the remaining grants select by label.
func prepareDecisionMeasurement(ctx context.Context, workspaceCount, grantCount int) (func() (float64, error), error) {
	var text strings.Builder
	text.WriteString(fixtureManifests)
	for n := range workspaceCount {
		fmt.Fprintf(&text, fleetWorkspace+fmt.Sprintf(fleetGrant, "g%[1]d", "{names: [w%[1]d]}", "shop", "get"), n)
	}
	for n := range grantCount - workspaceCount {
		fmt.Fprintf(&text, fmt.Sprintf(fleetGrant, "t%[1]d", "{selector: {matchLabels: {team: t%[1]d}}}", "shop", "update"), n)
	}
	objects, err := manifest.Read(ctx, manifest.Source{Paths: []string{manifest.Stdin}, Stdin: strings.NewReader(text.String()), Namespace: "fleet"})
	if err != nil {
		return nil, err
	}
	objectStore := store.NewStore()
	for _, object := range objects {
		objectStore.Put(object.Object)
	}
	server, arguments := types.NamespacedName{Namespace: "fleet", Name: "shop"}, newTemplateRenderer(orderArguments)
	return measureMedian(20_000, func() (float64, error) {
		workspace := types.NamespacedName{Namespace: "fleet", Name: fmt.Sprint("w", rand.N(workspaceCount))}
		call, started := &decision.Call{Server: server, Tool: "get", Arguments: arguments(rand.Int64())}, time.Now()
		result := decision.Decide(ctx, &decision.Input{
			State: objectStore.LoadState(workspace, server), Call: call, Now: started, Requester: decision.Requester{MayInvoke: true},
		})
		if result.Decision != v1alpha1.Allow || len(result.Policies) == 0 {
			return 0, fmt.Errorf("expected workspace %s to be allowed after policy evaluation, got %s", workspace, result)
		}
		return 1000 * millisecondsSince(started), nil
	}), nil
}

// compareManyGrants measures a write to a ToolServer that has 1,000 grants, with write as the baseline. It covers the
// executor's uncached API reads, which the scale row does not.
func (f *fixture) compareManyGrants(ctx context.Context, b *bench, write func() error) error {
	const row, grantCount = "write-1000-grants", 1000
	if !b.isSelected(row) {
		return nil
	}
	if err := f.copyToolServer(ctx, "busy"); err != nil {
		return err
	}
	err := f.applyConcurrently(ctx, grantCount, func(n int) string {
		workspace := fmt.Sprint("w", n)
		if n == 0 {
			workspace = "clerk"
		}
		return fmt.Sprintf(fleetGrant, fmt.Sprint("g", n), "{names: ["+workspace+"]}", "busy", "update")
	})
	if err != nil {
		return err
	}
	err = waitUntil(ctx, func() error {
		var list v1alpha1.ToolGrantList
		err := f.harness.List(ctx, &list, client.InNamespace(f.namespace))
		for _, grant := range list.Items {
			if grant.Status.ObservedGeneration == 0 {
				time.Sleep(time.Second) // Listing 1,000 grants more often would slow the manager down.
				return fmt.Errorf("the manager has not yet reconciled ToolGrant %q", grant.Name)
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	return b.compareRow(Row{Name: row, Unit: "ms", Baseline: "the same on a server with one grant"},
		measureMedianLatency(10, func() error { return f.callTool(ctx, "busy_update", orderArguments) }), measureMedianLatency(10, write))
}

// copyToolServer creates a ToolServer with the given name and the spec of the fixture's ToolServer.
func (f *fixture) copyToolServer(ctx context.Context, name string) error {
	var original, server v1alpha1.ToolServer
	if err := f.harness.Get(ctx, client.ObjectKey{Namespace: f.namespace, Name: "shop"}, &original); err != nil {
		return err
	}
	server.Namespace, server.Name, server.Spec = f.namespace, name, original.Spec
	return f.harness.Create(ctx, &server)
}

// applyConcurrently applies manifests(n) for each n below count.
func (f *fixture) applyConcurrently(ctx context.Context, count int, manifests func(n int) string) error {
	var group errgroup.Group
	group.SetLimit(clientCount)
	for n := range count {
		group.Go(func() error { return f.harness.ApplyYAML(ctx, f.namespace, manifests(n)) })
	}
	return group.Wait()
}

// measureManagerMemory measures the memory of the leading manager after it has created the sandboxes of 100
// workspaces. By then it has also served their admission requests and compiled a Rego policy.
func measureManagerMemory(ctx context.Context, b *bench) error {
	const workspaceCount = 100
	return runWithFixture(ctx, func(ctx context.Context, f *fixture) error {
		sampleMemory := func(name string, readMemory func(pid int) (float64, error)) error {
			return b.compareRow(Row{Name: name, Unit: "MB"}, func() (float64, error) {
				time.Sleep(b.duration / 2)
				return readMemory(f.harness.Manager.PID())
			}, nil)
		}
		if err := sampleMemory("manager-rss-idle", readRSS); err != nil {
			return err
		}
		if err := f.applyConcurrently(ctx, workspaceCount-1, func(n int) string { return fmt.Sprintf(fleetWorkspace, n) }); err != nil {
			return err
		}
		for n := range workspaceCount - 1 {
			if _, err := f.harness.NewPodClient(ctx, f.namespace, fmt.Sprint("w", n)); err != nil {
				return err
			}
		}
		return errors.Join(sampleMemory("manager-rss", readRSS), sampleMemory("manager-rss-own", readAnonymousRSS))
	})
}
