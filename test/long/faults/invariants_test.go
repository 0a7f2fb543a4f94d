package faults

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/test/harness"
	"sallyport.dev/sallyport/test/testenv"
)

var seed = flag.Uint64("seed", 1, "the seed that selects the jobs, the faults and their timing")

const (
	minWrites            = 2000
	maxConcurrentJobs    = 16
	sharedWorkspaceCount = 4
	// exclusiveWorkspaceCount is the number of workspaces that run one job at a time.
	exclusiveWorkspaceCount = 8
	settleTimeout           = 5 * time.Minute
)

// chaosRun runs jobs while it kills and suspends components, and then checks the invariants against the journal.
type chaosRun struct {
	*fixture
	pods []*harness.PodClient
	jobs map[string]*job
	// idleWorkspaces has the index in pods of each exclusive workspace that runs no job.
	idleWorkspaces chan int

	revocationLock sync.Mutex
	revocations    []timeRange
	// approvalLock guards firstReviewTimes, the time at which the approver first tried to decide on each invocation.
	approvalLock     sync.Mutex
	firstReviewTimes map[types.UID]time.Time
}

func TestNoCallRunsTwiceOrWithoutAuthorizationWhileComponentsFail(t *testing.T) {
	r := &chaosRun{fixture: newFixture(t, 2), jobs: map[string]*job{}, firstReviewTimes: map[types.UID]time.Time{}}
	components := map[string]*component{}
	for name, process := range map[string]*harness.Process{
		"gateway 0": r.gateways[0].Process, "gateway 1": r.gateways[1].Process, "manager": r.Manager,
		"API server": r.KubeAPIServer, "etcd": r.Etcd, "OPA": r.startOPA(t), "tool": r.toolProcess,
	} {
		components[name] = &component{process: process}
	}
	r.idleWorkspaces = make(chan int, exclusiveWorkspaceCount)
	for n := range sharedWorkspaceCount + exclusiveWorkspaceCount {
		r.pods = append(r.pods, r.createWorkspace(t, formatWorkspaceName(n)))
		if n >= sharedWorkspaceCount {
			r.idleWorkspaces <- n
		}
	}
	random := rand.New(rand.NewPCG(*seed, 0))
	jobs := make([]*job, jobCount)
	for n := range jobs {
		jobs[n] = newJob(random, n, sharedWorkspaceCount)
		r.jobs[jobs[n].arguments.Job] = jobs[n]
	}

	ctx, stop := context.WithCancel(t.Context())
	var background sync.WaitGroup
	defer background.Wait()
	defer stop()
	for _, p := range components {
		background.Go(func() { p.restartOnExit(ctx, t) })
	}
	background.Go(func() {
		for sleepWithContext(ctx, time.Second) {
			r.reviewPendingInvocations(ctx)
		}
	})
	r.runJobs(ctx, t, jobs, r.planFaults(random, components))
	invocations := r.waitForFinalPhases(ctx, t)
	stop()
	background.Wait()

	journal := readJournal(t, r.journalPath)
	r.checkAtMostOnce(t, journal)
	r.checkAuthorization(t, journal, invocations)
	r.checkPhases(t, journal, invocations)
	if len(journal) < minWrites {
		t.Errorf("%d writes ran, expected at least %d", len(journal), minWrites)
	}
}

func (r *chaosRun) runJobs(ctx context.Context, t *testing.T, jobs []*job, plan []fault) {
	var working sync.WaitGroup
	defer working.Wait()
	started, slots := time.Now(), make(chan struct{}, maxConcurrentJobs)
	for n, j := range jobs {
		slots <- struct{}{}
		working.Go(func() { r.runJob(ctx, j); <-slots })
		for _, m := range plan {
			if m.jobIndex != n {
				continue
			}
			t.Logf("%s, job %d: %s", time.Since(started).Round(time.Second), n, m.description)
			working.Go(func() {
				ctx, cancel := context.WithTimeout(ctx, settleTimeout)
				defer cancel()
				if err := m.inject(ctx); err != nil {
					t.Errorf("%s: %v", m.description, err)
				}
			})
		}
	}
}

// waitForFinalPhases waits until every invocation has ended, and returns them by call ID.
func (r *chaosRun) waitForFinalPhases(ctx context.Context, t *testing.T) map[string]*v1alpha1.ToolInvocation {
	ctx, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	var all []v1alpha1.ToolInvocation
	testenv.RequireNoError(t, testenv.PollUntil(ctx, func() (err error) {
		sleepWithContext(ctx, 5*time.Second)
		all, err = r.listInvocations(ctx)
		if i := slices.IndexFunc(all, func(c v1alpha1.ToolInvocation) bool { return !c.Status.Phase.IsTerminal() }); i >= 0 {
			return fmt.Errorf("invocation %s has not ended: %+v", all[i].Name, all[i].Status)
		}
		return err
	}))
	byCallID := map[string]*v1alpha1.ToolInvocation{}
	for i := range all {
		byCallID[all[i].CallID()] = &all[i]
	}
	return byCallID
}

func countBy(journal []journalEntry, key func(journalEntry) string) map[string]int {
	counts := map[string]int{}
	for _, e := range journal {
		counts[key(e)]++
	}
	return counts
}

// checkAtMostOnce compares the journal with what the clients requested and with the outcomes that they received.
func (r *chaosRun) checkAtMostOnce(t *testing.T, journal []journalEntry) {
	byCall, byJob := countBy(journal, func(e journalEntry) string { return e.CallID }), countBy(journal, func(e journalEntry) string { return e.Job })
	for id, runs := range byCall {
		if runs > 1 {
			t.Errorf("call %s ran %d times", id, runs)
		}
	}
	var lostResponseCount, unkeyedCount, unkeyedRetryCount int
	for name, j := range r.jobs {
		if j.tool == "put" && j.arguments.Key == "" && j.agentClientCount > 0 {
			unkeyedCount, unkeyedRetryCount = unkeyedCount+byJob[name], unkeyedRetryCount+j.lostResponseCount
		}
		if byJob[name] > 1 {
			t.Errorf("%s %s ran %d times; its clients received %+v", j.tool, j.arguments, byJob[name], j.outcomes)
		}
		if j.timedOut {
			t.Errorf("%s %s had no outcome in %s", j.tool, j.arguments, jobTimeout)
		}
		lostResponseCount += j.lostResponseCount
		for _, meta := range j.outcomes {
			if meta.Phase == v1alpha1.PhaseSucceeded && byJob[name] == 0 || meta.Phase == v1alpha1.PhaseDenied && byCall[meta.CallID] > 0 {
				t.Errorf("%s ran %d times, but its client received %+v", name, byJob[name], meta)
			}
		}
	}
	t.Logf("%d writes ran, and %d requests were retried; of those, %d and %d were an agent's Writes with no key", len(journal), lostResponseCount, unkeyedCount, unkeyedRetryCount)
	if unkeyedRetryCount == 0 {
		t.Error("no Write without a key was retried")
	}
}

func (r *chaosRun) checkAuthorization(t *testing.T, journal []journalEntry, invocations map[string]*v1alpha1.ToolInvocation) {
	for _, e := range journal {
		invocation := invocations[e.CallID]
		if invocation == nil || r.jobs[e.Job].isForbidden || getJobName(invocation) != e.Job {
			t.Errorf("%+v ran, though it is forbidden or has no invocation", e)
			continue
		}
		// The last decision on a call comes after this time.
		requestedAt := invocation.CreationTimestamp.Time
		if e.Tool == "delete" {
			if requestedAt = r.firstReviewTimes[invocation.UID]; requestedAt.IsZero() || e.Time.Before(requestedAt) {
				t.Errorf("%+v ran before it was approved", e)
			}
		}
		if slices.ContainsFunc(r.revocations, func(w timeRange) bool { return requestedAt.After(w.from) && e.Time.Before(w.to) }) {
			t.Errorf("%+v ran while its grant was revoked", e)
		}
	}
	if limitedWriteCount := countBy(journal, func(e journalEntry) string { return e.Tool })["put_limited"]; limitedWriteCount == 0 || limitedWriteCount > maxLimitedWrites {
		t.Errorf("%d calls ran under a maxWrites of %d", limitedWriteCount, maxLimitedWrites)
	}
}

func (r *chaosRun) checkPhases(t *testing.T, journal []journalEntry, invocations map[string]*v1alpha1.ToolInvocation) {
	byCall, byJob := countBy(journal, func(e journalEntry) string { return e.CallID }), countBy(journal, func(e journalEntry) string { return e.Job })
	outcomeCounts := map[string]int{}
	for id, invocation := range invocations {
		status, runs := &invocation.Status, byCall[id]
		outcome := fmt.Sprintf("%s/%s", status.Phase, status.Reason)
		hasToolResult := status.Phase == v1alpha1.PhaseSucceeded || status.Reason == v1alpha1.ReasonToolError && status.Ran
		var isConsistent bool
		switch {
		case status.RepeatOf != "":
			outcome, isConsistent = "repeat", runs == 0 && (!hasToolResult || byJob[getJobName(invocation)] == 1)
		case status.Phase == v1alpha1.PhaseOutcomeUnknown:
			outcome, isConsistent = fmt.Sprintf("%s/ran=%d", status.Phase, runs), status.Ran
		case hasToolResult:
			isConsistent = runs == 1 && status.Ran && r.jobs[getJobName(invocation)].arguments.Fail == (status.Phase == v1alpha1.PhaseFailed)
		default:
			isConsistent = runs == 0 && !status.Ran
		}
		if outcomeCounts[outcome]++; !isConsistent {
			t.Errorf("invocation %s ran %d times, but its status is %+v", invocation.Name, runs, *status)
		}
	}
	t.Logf("%d invocations ended with the outcomes %v", len(invocations), outcomeCounts)
	// Control: these outcomes show that the faults hit running calls.
	for _, outcome := range []string{"OutcomeUnknown/ran=1", "Denied/CURRENT_AUTHORITY_CHANGED", "repeat"} {
		if outcomeCounts[outcome] == 0 {
			t.Errorf("no invocation ended as %s", outcome)
		}
	}
}
