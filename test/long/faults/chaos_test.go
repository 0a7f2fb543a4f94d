package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/test/harness"
	"sallyport.dev/sallyport/test/scenario"
	"sallyport.dev/sallyport/test/testenv"
)

// startOPA starts a real OPA server, and makes every call depend on it.
func (f *fixture) startOPA(t *testing.T) *harness.Process {
	build := exec.CommandContext(t.Context(), "go", "run", "./hack/images", "opa")
	build.Dir, build.Stderr = testenv.ResolvePath(), os.Stderr
	program := testenv.ResolvePath("bin/images/opa")
	if _, err := os.Stat(program); err != nil {
		testenv.RequireNoError(t, build.Run())
	}
	address, err := f.CreateService(t.Context(), f.namespace, "opa")
	testenv.RequireNoError(t, err)
	module := filepath.Join(f.Dir, "fake.rego")
	testenv.RequireNoError(t, os.WriteFile(module, []byte(baseRego), 0o600))
	opa := f.NewProcess("opa", harness.NewHTTPCheck("http://"+address+"/health"),
		program, "run", "--server", "--skip-version-check", "--log-level=error", "--addr="+address, module)
	testenv.RequireNoError(t, opa.Start(t.Context()))
	f.applyPolicy(t, fmt.Sprintf(`remote: {url: "http://%s/v1/data/sallyport"}`, address))
	return opa
}

// component is a program into which faults are injected. downtimeLock is held while a fault keeps it down.
type component struct {
	process      *harness.Process
	downtimeLock sync.Mutex
}

// restartOnExit restarts the component whenever it has exited, whether it was killed or not.
func (p *component) restartOnExit(ctx context.Context, t *testing.T) {
	for sleepWithContext(ctx, 500*time.Millisecond) {
		p.downtimeLock.Lock()
		if err := p.process.EnsureRunning(); err != nil {
			t.Error(err)
		}
		p.downtimeLock.Unlock()
	}
}

// injectFault waits until the component is ready, and then kills or suspends it for duration.
func (p *component) injectFault(ctx context.Context, kill bool, duration time.Duration) error {
	return testenv.PollUntil(ctx, func() error {
		p.downtimeLock.Lock()
		defer p.downtimeLock.Unlock()
		if err := p.process.CheckReady(); err != nil {
			return err
		}
		if kill {
			p.process.Kill()
			sleepWithContext(ctx, duration)
			return nil
		}
		err := p.process.Signal(syscall.SIGSTOP)
		sleepWithContext(ctx, duration)
		return errors.Join(err, p.process.Signal(syscall.SIGCONT))
	})
}

// fault is injected when the job with jobIndex starts.
type fault struct {
	jobIndex    int
	description string
	inject      func(context.Context) error
}

func (r *chaosRun) planFaults(random *rand.Rand, components map[string]*component) (plan []fault) {
	add := func(description string, do func(context.Context) error) {
		plan = append(plan, fault{random.IntN(jobCount * 9 / 10), description, do})
	}
	addFault := func(name string, kill bool, duration time.Duration) {
		description := fmt.Sprintf("%s %s for %s", map[bool]string{true: "kill", false: "freeze"}[kill], name, duration)
		add(description, func(ctx context.Context) error { return components[name].injectFault(ctx, kill, duration) })
	}
	for _, name := range []string{
		"manager", "API server", "etcd", "OPA", "tool", "tool", "gateway 0", "gateway 0", "gateway 0", "gateway 1", "gateway 1", "gateway 1",
	} {
		addFault(name, true, time.Duration(random.IntN(3000))*time.Millisecond)
		addFault(name, false, time.Duration(1000+random.IntN(7000))*time.Millisecond)
	}
	// These exceed the gateway's timeout for a stale cache, and the deadline of a running call.
	addFault("etcd", false, 20*time.Second)
	addFault("gateway 1", false, 45*time.Second)
	for range 5 {
		add("revoke the grant", r.revokeGrantTemporarily)
	}
	return plan
}

// timeRange is a period throughout which the grant was revoked.
type timeRange struct{ from, to time.Time }

// revokeGrantTemporarily pauses approvals before it revokes the grant, so that calls that were admitted earlier are
// approved during the revocation.
func (r *chaosRun) revokeGrantTemporarily(ctx context.Context) error {
	r.revocationLock.Lock()
	defer r.revocationLock.Unlock()
	r.approvalLock.Lock()
	sleepWithContext(ctx, 3*time.Second)
	err := r.setGrantedTeam(ctx, "nobody")
	from := time.Now()
	r.approvalLock.Unlock()
	sleepWithContext(ctx, 4*time.Second)
	r.revocations = append(r.revocations, timeRange{from, time.Now()})
	return errors.Join(err, r.setGrantedTeam(ctx, "fake"))
}

// setGrantedTeam updates the grant with a resourceVersion, so that a request that was queued in a suspended API
// server cannot take effect later.
func (r *chaosRun) setGrantedTeam(ctx context.Context, team string) error {
	return testenv.PollUntil(ctx, func() error {
		var grant v1alpha1.ToolGrant
		if err := r.Get(ctx, client.ObjectKey{Namespace: r.namespace, Name: "fake"}, &grant); err != nil {
			return err
		}
		grant.Spec.Workspaces.Selector.MatchLabels["team"] = team
		return r.Update(ctx, &grant)
	})
}

// reviewPendingInvocations creates a ToolApproval for each pending invocation. The next call retries any failure.
func (r *chaosRun) reviewPendingInvocations(ctx context.Context) {
	r.approvalLock.Lock()
	defer r.approvalLock.Unlock()
	cached := &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}}
	pending, _ := r.listInvocations(ctx, cached, client.MatchingFields{"status.phase": string(v1alpha1.PhasePendingApproval)})
	for _, invocation := range pending {
		approval := scenario.NewApproval(&invocation, r.jobs[getJobName(&invocation)].verdict)
		approval.Name = string(invocation.UID)
		if _, isReviewed := r.firstReviewTimes[invocation.UID]; !isReviewed {
			r.firstReviewTimes[invocation.UID] = time.Now()
		}
		_ = r.approverClient.Create(ctx, approval)
	}
}
