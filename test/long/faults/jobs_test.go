package faults

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/gateway"
	"sallyport.dev/sallyport/test/scenario"
)

const (
	jobCount = 2500
	// jobTimeout is the timeout of a job, retries included.
	jobTimeout = 5 * time.Minute
)

// A job is a tool call that must run at most once. Its clients retry it until they have an outcome.
type job struct {
	arguments      toolArguments
	tool           string
	workspaceIndex int
	// agentClientCount is the number of the agent's clients that submit the job concurrently.
	agentClientCount int
	usesKubectl      bool
	// isForbidden is true if the grant, the policy or the approver denies it.
	isForbidden bool
	verdict     v1alpha1.ApprovalVerdict

	mu       sync.Mutex
	outcomes []gateway.CallMeta
	// lostResponseCount counts the requests whose outcome did not arrive.
	lostResponseCount int
	timedOut          bool
}

func newJob(random *rand.Rand, n, workspaceCount int) *job {
	name := fmt.Sprint("job-", n)
	j := &job{tool: "put", workspaceIndex: random.IntN(workspaceCount), agentClientCount: 1, verdict: v1alpha1.Approve}
	j.arguments = toolArguments{Job: name, DurationMillis: random.IntN(200), Fail: random.IntN(30) == 0}
	switch kind := random.IntN(100); {
	case kind < 25:
		j.arguments.Key = name
	case kind < 35:
		j.arguments.Key, j.agentClientCount = name, 2
	case kind < 45:
		j.arguments.Key, j.usesKubectl = name, true
	case kind < 55:
		j.agentClientCount, j.usesKubectl = 0, true
	case kind < 70:
	case kind < 83:
		j.tool = "send"
	case kind < 92:
		j.tool, j.arguments.DryRun = "delete", new(false)
	case kind < 94:
		j.tool, j.arguments.DryRun, j.verdict, j.isForbidden = "delete", new(false), v1alpha1.Reject, true
	case kind < 96:
		j.tool, j.arguments.Key, j.workspaceIndex = "put_limited", name, 0
	case kind < 99:
		j.arguments.Region, j.usesKubectl, j.isForbidden = "production", true, true
	default:
		j.arguments.Job, j.usesKubectl, j.isForbidden = "ungranted-"+name, true, true
	}
	return j
}

func getJobName(invocation *v1alpha1.ToolInvocation) string {
	var arguments toolArguments
	_ = json.Unmarshal(invocation.Spec.RawArguments(), &arguments) // On error the name is empty, which matches no job.
	return arguments.Job
}

func (r *chaosRun) runJob(ctx context.Context, j *job) {
	// A Write with no key is a new call if it is repeated after a minute and another write of its workspace. So its
	// agent makes no other call until it has the outcome, however long an outage lasts.
	if j.tool == "put" && j.arguments.Key == "" && j.agentClientCount > 0 {
		j.workspaceIndex = <-r.idleWorkspaces
		defer func() { r.idleWorkspaces <- j.workspaceIndex }()
	}
	ctx, cancel := context.WithTimeout(ctx, jobTimeout)
	defer cancel()
	var clients sync.WaitGroup
	retryUntilOutcome := func(submit func(context.Context, *job) bool) {
		clients.Go(func() {
			for !submit(ctx, j) {
				if !sleepWithContext(ctx, 200*time.Millisecond+rand.N(2*time.Second)) {
					j.mu.Lock()
					defer j.mu.Unlock()
					j.timedOut = true
					return
				}
			}
		})
	}
	for range j.agentClientCount {
		retryUntilOutcome(r.submitAsAgent)
	}
	if j.usesKubectl {
		retryUntilOutcome(r.submitWithKubectl)
	}
	clients.Wait()
}

// submitAsAgent calls a random replica, sometimes disconnects early, and reports whether it has an outcome.
func (r *chaosRun) submitAsAgent(ctx context.Context, j *job) bool {
	timeout := 20 * time.Second
	if rand.N(10) == 0 {
		timeout = rand.N(time.Second)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	reply, err := callTool(ctx, r.pods[j.workspaceIndex], r.gateways[rand.N(len(r.gateways))], j.tool, j.arguments)
	meta := reply.Meta.Call
	j.mu.Lock()
	defer j.mu.Unlock()
	// Without an audit ID, the gateway could not read the invocation's status, and the client must retry.
	if err != nil || meta.Phase == v1alpha1.PhaseOutcomeUnknown && meta.AuditID == "" {
		j.lostResponseCount++
		return false
	}
	j.outcomes = append(j.outcomes, meta)
	return meta.Phase.IsTerminal() && !isTransientReason(meta.Reason)
}

// isTransientReason reports whether a denial with reason may be caused by a fault or a revocation.
func isTransientReason(reason v1alpha1.Reason) bool {
	switch reason {
	case v1alpha1.ReasonPolicyUnavailable, v1alpha1.ReasonToolUnavailable, v1alpha1.ReasonToolNotAllowed, v1alpha1.ReasonCurrentAuthorityChanged:
		return true
	}
	return false
}

func (r *chaosRun) submitWithKubectl(ctx context.Context, j *job) bool {
	err := r.Create(ctx, r.newInvocation(formatWorkspaceName(j.workspaceIndex), j.tool, j.arguments))
	return err == nil || apierrors.IsAlreadyExists(err) || j.isForbidden && apierrors.IsForbidden(err)
}

func (f *fixture) newInvocation(workspace, tool string, arguments toolArguments) *v1alpha1.ToolInvocation {
	return &v1alpha1.ToolInvocation{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: arguments.Job},
		Spec: v1alpha1.ToolInvocationSpec{
			WorkspaceRef: v1alpha1.LocalRef{Name: workspace}, ServerRef: v1alpha1.ServerRef{Name: "fake"}, Tool: tool, ArgumentsJSON: arguments.String(),
			NotAfter: scenario.NewDistantNotAfter(),
		},
	}
}

func formatWorkspaceName(n int) string { return fmt.Sprint("agent-", n) }
