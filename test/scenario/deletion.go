package scenario

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/audit"
	"sallyport.dev/sallyport/test/testenv"
)

// RunDryRun has the agent list the fixtures and call the delete tool without dry_run, and checks that nothing changes.
func (e *Example) RunDryRun(ctx context.Context) error {
	var listing struct{ Tools []struct{ Name string } }
	if err := e.Agent.SendRequest(ctx, "tools/list", `{}`, &listing); err != nil {
		return err
	}
	if got := fmt.Sprint(listing.Tools); got != "[{"+DeleteTool+"} {"+ListTool+"}]" {
		return fmt.Errorf("the agent sees the tools %s", got)
	}
	e.Logf("the agent sees two tools: %s and %s", listing.Tools[1].Name, listing.Tools[0].Name)
	before, err := e.listFixtures(ctx)
	if err != nil {
		return err
	}
	e.Logf("it lists %d fixtures; fx_2048 is at revision %d", len(before), before["fx_2048"])

	reply, err := e.Agent.CallTool(ctx, DeleteTool, `{"fixture_id":"fx_2048","expected_revision":17}`)
	if err != nil {
		return err
	}
	if reply.IsError || !reply.Meta.Call.DryRun || !strings.Contains(string(reply.StructuredContent), "fx_2048") {
		return fmt.Errorf("a deletion without dry_run was not a dry run: %s", reply.Text())
	}
	e.Logf("it calls the delete tool for fx_2048 and omits dry_run, so the call is a dry run: %s", reply.StructuredContent)
	after, err := e.listFixtures(ctx)
	if err != nil || !maps.Equal(before, after) {
		return fmt.Errorf("the fixtures changed from %v to %v (%w)", before, after, err)
	}
	e.Logf("all %d fixtures are unchanged", len(after))
	return e.checkDeletionCount(ctx, 0, "fx_2048")
}

// RunApprovedDeletion has an approver approve a deletion in the CLI, and checks that it runs exactly once.
func (e *Example) RunApprovedDeletion(ctx context.Context) error {
	before, err := e.listFixtures(ctx)
	if err != nil {
		return err
	}
	version, deletePolicy, err := e.applyPolicy(ctx, `rego: |
    package sallyport
    deny contains "a reason is required" if { input.call.effect == "Irreversible"; not input.call.dryRun; not input.call.arguments.reason }`)
	if err != nil {
		return err
	}
	defer deletePolicy()

	arguments := FormatDeletion("fx_2048", 17, "task-781")
	waitForReply := e.Agent.StartCall(ctx, DeleteTool, arguments)
	invocation, err := WaitForPendingInvocation(ctx, e.Cluster, e.Namespace, "task-781")
	if err != nil {
		return err
	}
	output, err := ApproveWithCLI(ctx, Approver, invocation)
	if err != nil || !strings.Contains(output, "deleted_ids") {
		return fmt.Errorf("the approver was shown no dry run result: %s (%w)", output, err)
	}
	e.Logf("the real deletion requires approval. An approver runs `sallyport approve`:\n\n%s", output)

	reply, err := waitForReply()
	if err != nil {
		return err
	}
	return runSteps(
		func() error { return e.checkDeletionResult(ctx, reply, version) },
		func() error {
			retry, err := e.Agent.CallTool(ctx, DeleteTool, arguments)
			if err != nil || retry.IsError || !retry.Meta.Call.Repeat || retry.Meta.Call.AuditID != reply.Meta.Call.AuditID {
				return fmt.Errorf("a retry with the same idempotency key did not return the first result: %s (%w)", retry.Text(), err)
			}
			e.Logf("a retry with the same idempotency key returns the first result, marked as a repeat")
			return nil
		},
		func() error {
			after, err := e.listFixtures(ctx)
			if delete(before, "fx_2048"); err != nil || !maps.Equal(before, after) {
				return fmt.Errorf("the fixtures are %v, expected %v (%w)", after, before, err)
			}
			e.Logf("one row was deleted, and %d remain", len(after))
			return e.checkDeletionCount(ctx, 1, "fx_2048")
		})
}

// checkDeletionResult checks the reply to the approved deletion, and its records in the audit log.
func (e *Example) checkDeletionResult(ctx context.Context, reply Reply, policy v1alpha1.PolicyVersion) error {
	var output struct {
		Count int      `json:"deleted_count"`
		IDs   []string `json:"deleted_ids"`
	}
	if err := reply.Decode(&output); err != nil {
		return err
	}
	call := reply.Meta.Call
	if output.Count != 1 || !slices.Equal(output.IDs, []string{"fx_2048"}) || call.DryRun || !slices.Contains(call.Policies, policy) {
		return fmt.Errorf("the result is %s with %+v, expected one deletion under the policy %v", reply.StructuredContent, call, policy)
	}
	e.Logf("the agent receives: %d deleted, %v, policy version %s, audit ID %.19s…", output.Count, output.IDs, policy.Version, call.AuditID)

	return testenv.PollWithTimeout(ctx, func() error {
		records, err := ReadAuditLog(ctx, e.Cluster, e.Namespace)
		if err != nil {
			return err
		}
		records = slices.DeleteFunc(records, func(record AuditRecord) bool { return record.CallID != call.CallID })
		var stages []string
		for _, record := range records {
			stages = append(stages, string(record.Stage))
		}
		// A second replica may also have started a slow step and recorded it, so further records are valid.
		for _, stage := range []audit.Stage{audit.Proposal, audit.Decision, audit.Preview, audit.Approval} {
			if !slices.Contains(stages, string(stage)) {
				return fmt.Errorf("the call's records are %v, with no %s", stages, stage)
			}
		}
		if !slices.ContainsFunc(records, func(record AuditRecord) bool { return record.Stage == audit.Execution && record.ID == call.AuditID }) {
			return fmt.Errorf("no Execution among %v has the audit ID %s", stages, call.AuditID)
		}
		e.Logf("the audit log has, under one call ID: %s", strings.Join(stages, ", "))
		return nil
	})
}
