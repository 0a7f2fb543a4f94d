package controllers_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/controllers"
	"sallyport.dev/sallyport/test/harness"
)

const jobSandbox = `{sandbox: {image: "agent:1", restartPolicy: Never}}`

func TestJobReportsItsExitCode(t *testing.T) {
	f := newFixture(t)
	for name, expected := range map[string]struct {
		exitCode int32
		reason   string
		phase    v1alpha1.WorkspacePhase
	}{"success": {0, "Succeeded", v1alpha1.WorkspaceSucceeded}, "failure": {7, "Exited", v1alpha1.WorkspaceFailed}} {
		t.Run(name, func(t *testing.T) {
			f := f.ForSubtest(t)
			f.ExitPod(f.StartWorkspace(name, jobSandbox), expected.exitCode)
			status := f.WaitForWorkspace(name, expected.reason).Status
			if status.Phase != expected.phase || ptr.Deref(status.ExitCode, -1) != expected.exitCode || status.FinishedAt == nil {
				t.Errorf("status = %+v, expected %+v and a finishedAt", status, expected)
			}
		})
	}
}

func TestFinishedJobNeverRunsAgain(t *testing.T) {
	f := newFixture(t)
	f.ApplySpec("AgentWorkspace", "job", jobSandbox)
	pod := f.WaitForPod("job")
	beforeRun := f.WaitForWorkspace("job", "Starting")

	// The pod runs and is deleted while the manager is stopped.
	f.StopManagers()
	f.StartPod(pod)
	f.ExitPod(pod, 7)
	f.RequireNoError(f.Delete(t.Context(), pod))
	f.StartManager()
	if code := f.WaitForWorkspace("job", "Exited").Status.ExitCode; ptr.Deref(code, -1) != 7 {
		t.Errorf("exit code = %d, expected 7", ptr.Deref(code, -1))
	}
	harness.WaitForDeletion[corev1.Pod](f, pod.Name)

	f.ApplySpec("AgentWorkspace", "job", `{sandbox: {image: "agent:2"}}`)
	backup := f.WaitForWorkspace("job", "Exited")
	f.StopManagers()
	reconcileWithStaleCache(f, beforeRun)
	f.StartManager()

	restored := &v1alpha1.AgentWorkspace{ObjectMeta: f.ObjectMeta("restored"), Spec: backup.Spec}
	restored.Annotations = backup.Annotations
	f.RequireNoError(f.Create(t.Context(), restored))
	if phase := f.WaitForWorkspace("restored", "RanBefore").Status.Phase; phase != v1alpha1.WorkspaceFailed {
		t.Errorf("the restored job is %s, expected Failed", phase)
	}
	if pods := f.ListPods(); len(pods) > 0 {
		t.Errorf("pod %s exists, expected the job not to run again", pods[0].Name)
	}
}

func TestInterruptedJobFailsOrRunsAgainByItsRestartPolicy(t *testing.T) {
	f := newFixture(t)
	runsOnce, retried := f.StartWorkspace("once", jobSandbox), f.StartWorkspace("retried", `{sandbox: {image: a, restartPolicy: OnFailure}}`)
	for name, pod := range map[string]*corev1.Pod{"once": runsOnce, "retried": retried} {
		f.RequireNoError(f.Delete(t.Context(), pod))
		f.WaitForWorkspace(name, "Stopping")
		f.FinishPodDeletion(pod, 0) // The agent exits with 0 on SIGTERM.
	}
	if phase := f.WaitForWorkspace("once", "Interrupted").Status.Phase; phase != v1alpha1.WorkspaceFailed {
		t.Errorf("phase = %s, expected Failed", phase)
	}
	if f.WaitForPod("retried").UID == retried.UID {
		t.Error("the job that may be retried has no new pod")
	}
}

func TestSpecChangeAppliesToAJobOnlyBeforeItStarts(t *testing.T) {
	f := newFixture(t)
	f.ApplySpec("AgentWorkspace", "job", `{sandbox: {image: typo, restartPolicy: Never}}`)
	name := f.WaitForPod("job").Name
	f.ApplySpec("AgentWorkspace", "job", jobSandbox)
	pod := harness.WaitForObject(f, name, func(pod *corev1.Pod) bool { return pod.Spec.Containers[0].Image == "agent:1" })
	f.StartPod(pod)
	f.WaitForWorkspace("job", "Running")

	f.ApplySpec("AgentWorkspace", "job", `{sandbox: {image: "agent:2", restartPolicy: Never}}`)
	if f.WaitForWorkspace("job", "Running").Status.Identity.PodUID != pod.UID {
		t.Error("a change of the spec replaced the running job's pod")
	}
}

func TestTimeToLiveFreesThePodAndVolumeButKeepsTheObject(t *testing.T) {
	f := newFixture(t)
	const spec = `{sandbox: {image: a, restartPolicy: Never, ttlSecondsAfterFinished: 1, storage: {size: 1Gi}}}`
	kept, ephemeral := f.StartWorkspace("kept", spec), f.StartWorkspace("ephemeral", spec)
	f.RequireNoError(harness.UpdateObject(f, f, "ephemeral", func(w *v1alpha1.AgentWorkspace) { w.Labels = map[string]string{v1alpha1.EphemeralLabel: "true"} }))
	f.ExitPod(kept, 0)
	f.ExitPod(ephemeral, 0)

	harness.WaitForDeletion[corev1.Pod](f, kept.Name)
	harness.WaitForDeletion[corev1.ServiceAccount](f, kept.Name)
	harness.WaitForObject(f, "sallyport-ws-kept", func(volume *corev1.PersistentVolumeClaim) bool { return isDeleting(volume) })
	if isDeleting(f.WaitForWorkspace("kept", "Succeeded")) {
		t.Error("the workspace is being deleted, and GitOps would run it again")
	}

	finishedAt := f.WaitForWorkspace("ephemeral", "Succeeded").Status.FinishedAt
	harness.WaitForDeletion[corev1.Pod](f, ephemeral.Name)
	if elapsed := time.Since(finishedAt.Time); elapsed < controllers.MinEphemeralTTL {
		t.Errorf("the ephemeral workspace's pod and log were deleted after %s, expected at least %s", elapsed, controllers.MinEphemeralTTL)
	}
	harness.WaitForDeletion[v1alpha1.AgentWorkspace](f, "ephemeral")
}
