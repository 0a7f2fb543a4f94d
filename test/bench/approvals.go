package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/test/scenario"
)

var approvalRows = []string{"write-approved", "cli-approve", "cli-reject", "revoke"}

// measureApprovals measures how long an approval, a rejection and the deletion of a grant take to reach the agent.
func measureApprovals(ctx context.Context, b *bench) error {
	cli, err := newCLIRunner(ctx)
	if err != nil {
		return err
	}
	defer os.RemoveAll(cli.dir)
	return runWithFixture(ctx, func(ctx context.Context, f *fixture) error {
		cli.flags = []string{"--kubeconfig=" + filepath.Join(cli.dir, "kubeconfig"), "--namespace=" + f.namespace}
		if err := cli.writeFiles(map[string][]byte{"kubeconfig": f.harness.Env.KubeConfig}); err != nil {
			return err
		}
		approveWithAPI := func(call *v1alpha1.ToolInvocation) error {
			return f.harness.Create(ctx, scenario.NewApproval(call, v1alpha1.Approve))
		}
		expectSuccess := func() error { return f.callTool(ctx, "shop_refund", orderArguments) }
		expectRejection := func() error { return f.callToolExpectingReason(ctx, "shop_refund", v1alpha1.ReasonApprovalRejected) }
		decideWithCLI := func(verb string) func(*v1alpha1.ToolInvocation) error {
			return func(call *v1alpha1.ToolInvocation) error { return cli.runCommand(verb + " --yes " + call.Name) }
		}
		return errors.Join(
			b.compareRow(Row{Name: "write-approved", Unit: "ms", Baseline: "a write that needs no approval"},
				measureMedian(10, f.measureApprovalLatency(ctx, expectSuccess, approveWithAPI)),
				measureMedianLatency(10, func() error { return f.callTool(ctx, "shop_update", orderArguments) })),
			b.compareRow(Row{Name: "cli-approve", Unit: "ms"}, f.measureApprovalLatency(ctx, expectSuccess, decideWithCLI("approve")), nil),
			b.compareRow(Row{Name: "cli-reject", Unit: "ms"}, f.measureApprovalLatency(ctx, expectRejection, decideWithCLI("reject")), nil),
			b.compareRow(Row{Name: "revoke", Unit: "ms"}, measureMedian(5, func() (float64, error) { return f.measureRevocation(ctx) }), nil))
	})
}

// measureApprovalLatency returns a function that starts call, waits until its invocation is pending approval, and
// returns the milliseconds from the start of decide until call returns.
func (f *fixture) measureApprovalLatency(ctx context.Context, call func() error, decide func(*v1alpha1.ToolInvocation) error) func() (float64, error) {
	return func() (float64, error) {
		callDone := make(chan error, 1)
		go func() { callDone <- call() }()
		var pending v1alpha1.ToolInvocationList
		err := waitUntil(ctx, func() error {
			err := f.harness.List(ctx, &pending, client.InNamespace(f.namespace), client.MatchingFields{"status.phase": string(v1alpha1.PhasePendingApproval)})
			if err == nil && len(pending.Items) != 1 {
				err = fmt.Errorf("expected 1 invocation pending approval, got %d", len(pending.Items))
			}
			return err
		})
		if err != nil {
			return 0, err
		}
		started := time.Now()
		if err = decide(&pending.Items[0]); err == nil {
			err = <-callDone
		}
		return millisecondsSince(started), err
	}
}

// measureRevocation restores the fixture's grant, deletes it, and returns the milliseconds from the delete request to
// the first denied read.
func (f *fixture) measureRevocation(ctx context.Context) (float64, error) {
	grant := fixtureManifests[strings.LastIndex(fixtureManifests, "---"):]
	if err := f.harness.ApplyYAML(ctx, f.namespace, grant); err != nil {
		return 0, err
	}
	if err := waitUntil(ctx, func() error { return f.callTool(ctx, "shop_get", orderArguments) }); err != nil {
		return 0, err
	}
	started := time.Now()
	if err := f.harness.DeleteAllOf(ctx, &v1alpha1.ToolGrant{}, client.InNamespace(f.namespace)); err != nil {
		return 0, err
	}
	for {
		if err := f.callToolExpectingReason(ctx, "shop_get", v1alpha1.ReasonToolNotAllowed); err == nil || time.Since(started) > time.Minute {
			return millisecondsSince(started), err
		}
	}
}

// callToolExpectingReason makes a new call of tool, and returns an error unless its reason code is expected.
func (f *fixture) callToolExpectingReason(ctx context.Context, tool string, expected v1alpha1.Reason) error {
	reply, err := f.pod.CallTool(ctx, f.gateway.URL(), tool, string(newTemplateRenderer(orderArguments)(f.callCount.Add(1))))
	if err == nil && reply.Meta.Call.Reason != expected {
		err = fmt.Errorf("expected reason %s from tool %q, got: %s", expected, tool, reply.Text())
	}
	return err
}
