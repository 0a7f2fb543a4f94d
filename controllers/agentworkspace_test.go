package controllers_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/controllers"
	"sallyport.dev/sallyport/internal/manager/certrotation"
	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/internal/sandbox"
	"sallyport.dev/sallyport/test/harness"
	"sallyport.dev/sallyport/test/testenv"
)

const plainSandbox = `{sandbox: {image: "agent:1"}}`

func TestWorkspaceGetsASandboxAndItsIdentity(t *testing.T) {
	f := newFixture(t)
	f.RequireNoError(harness.UpdateObject(f, f, f.Namespace, func(namespace *corev1.Namespace) {
		namespace.Labels["pod-security.kubernetes.io/enforce"] = "restricted"
	}))
	f.ApplySpec("AgentWorkspace", "coder", plainSandbox)
	pod := f.WaitForPod("coder")
	if pending := f.WaitForWorkspace("coder", "Starting"); !meta.IsStatusConditionTrue(pending.Status.Conditions, v1alpha1.ConditionReconciling) {
		t.Errorf("a starting workspace is not Reconciling: %v", pending.Status.Conditions)
	}
	f.StartPod(pod)

	status := f.WaitForWorkspace("coder", "Running").Status
	account := harness.WaitForObject[corev1.ServiceAccount](f, pod.Spec.ServiceAccountName, nil)
	expected := v1alpha1.PodIdentity{ServiceAccountName: account.Name, ServiceAccountUID: account.UID, PodName: pod.Name, PodUID: pod.UID}
	if status.Identity != expected || status.Phase != v1alpha1.WorkspaceReady || len(status.Conditions) != 1 {
		t.Errorf("status is %+v, expected Ready with the identity %+v", status, expected)
	}
	gatewayIP, err := f.Harness.GetClusterIP(t.Context(), harness.OperatorNamespace, protocol.GatewayService)
	f.RequireNoError(err)
	if data := harness.WaitForObject[corev1.ConfigMap](f, pod.Name, nil).Data; data[protocol.GatewayAddressFile] != gatewayIP+":8443" || data[protocol.GatewayNameFile] != "sallyport-gateway.sallyport-system.svc" {
		t.Errorf("the sidecar's ConfigMap has %v, expected the gateway's address and name", data)
	}
	testenv.WaitUntil(t, func() error {
		var list eventsv1.EventList
		f.RequireNoError(f.List(t.Context(), &list, client.InNamespace(f.Namespace)))
		if !slices.ContainsFunc(list.Items, func(e eventsv1.Event) bool { return e.Reason == "Running" }) {
			return errors.New("no Event has the reason Running")
		}
		return nil
	})
}

func TestWorkspaceWithoutSandboxIsReadyAndTaintedByItsInputs(t *testing.T) {
	f := newFixture(t)
	for name, c := range map[string]struct {
		spec        string
		expectTaint bool
	}{"default": {`{}`, true}, "trusted": {`{inputs: Trusted}`, false}} {
		t.Run(name, func(t *testing.T) {
			f := f.ForSubtest(t)
			f.ApplySpec("AgentWorkspace", name, c.spec)
			workspace := f.WaitForWorkspace(name, "NoSandbox")
			if isTainted := metav1.HasAnnotation(workspace.ObjectMeta, v1alpha1.TaintedAnnotation); isTainted != c.expectTaint {
				t.Errorf("tainted = %t, expected %t", isTainted, c.expectTaint)
			}
			if workspace.Status.Phase != v1alpha1.WorkspaceReady || len(workspace.Finalizers) > 0 || workspace.Status.Identity != (v1alpha1.PodIdentity{}) {
				t.Errorf("got %+v, expected a Ready workspace with no finalizer and no identity", workspace)
			}
		})
	}
}

func TestModifiedSandboxObjectsAreRestored(t *testing.T) {
	f := newFixture(t)
	name := f.StartWorkspace("coder", plainSandbox).Name

	// The admission policies allow only the manager's ServiceAccount to make these changes.
	f.RequireNoError(harness.UpdateObject(f, f.ImpersonateUser(harness.ManagerUser), name, func(policy *networkingv1.NetworkPolicy) {
		policy.Spec.Egress, policy.Finalizers = []networkingv1.NetworkPolicyEgressRule{{}}, nil
	}))
	harness.WaitForObject(f, name, func(policy *networkingv1.NetworkPolicy) bool {
		return len(policy.Spec.Egress[0].To) == 1 && len(policy.Finalizers) == 1
	})
	f.RequireNoError(harness.UpdateObject(f, f.ImpersonateUser(harness.ManagerUser), name, func(role *rbacv1.Role) { role.Rules, role.Labels = nil, nil }))
	harness.WaitForObject(f, name, func(role *rbacv1.Role) bool {
		return len(role.Rules) == 1 && role.Labels[sandbox.ManagedLabel] == "true"
	})
	f.RequireNoError(f.Delete(t.Context(), &rbacv1.RoleBinding{ObjectMeta: f.ObjectMeta(name)}))
	harness.WaitForObject[rbacv1.RoleBinding](f, name, nil)
}

func TestSandboxFollowsARotatedCA(t *testing.T) {
	f := newFixture(t)
	pod := f.StartWorkspace("coder", plainSandbox)
	oldBundle := harness.WaitForObject[corev1.ConfigMap](f, pod.Name, nil).Data[protocol.EgressCAFile]
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: harness.OperatorNamespace, Name: certrotation.ManagerSecret}}
	f.RequireNoError(f.Patch(t.Context(), secret, newMergePatch(`{"metadata": {"annotations": {"`+certrotation.RotateAnnotation+`": "1h"}}}`)))
	// During the overlap, the bundle has both the old CA and the new one.
	harness.WaitForObject(f, pod.Name, func(configMap *corev1.ConfigMap) bool {
		bundle := configMap.Data[protocol.EgressCAFile]
		return strings.Contains(bundle, oldBundle) && strings.Count(bundle, "BEGIN CERTIFICATE") == strings.Count(oldBundle, "BEGIN CERTIFICATE")+1
	})
	if current := f.WaitForPod("coder"); current.UID != pod.UID {
		t.Error("the pod was replaced, expected it to keep running")
	}
}

func TestChangedImageReplacesThePodOnlyOnceItHasStopped(t *testing.T) {
	f := newFixture(t)
	old := f.StartWorkspace("coder", plainSandbox)
	f.ApplySpec("AgentWorkspace", "coder", `{toolNamespaces: [tools], sandbox: {image: "agent:1"}}`)
	if got := f.WaitForWorkspace("coder", "Running").Status.Identity.PodUID; got != old.UID {
		t.Fatal("a change outside the sandbox replaced the pod")
	}

	f.ApplySpec("AgentWorkspace", "coder", `{sandbox: {image: "agent:2"}}`)
	if got := f.WaitForWorkspace("coder", "Stopping").Status.Identity.PodUID; got != "" || len(f.ListPods()) != 1 {
		t.Errorf("while the old pod stops, podUID is %q and there are %d pods, expected no podUID and one pod", got, len(f.ListPods()))
	}
	f.FinishPodDeletion(old, 0)
	if pod := f.WaitForPod("coder"); pod.UID == old.UID || pod.Spec.Containers[0].Image != "agent:2" {
		t.Errorf("the pod has the image %s, expected a new pod with agent:2", pod.Spec.Containers[0].Image)
	}
}

func TestForceDeletedPodLosesItsIdentityButStaysUntilItHasStopped(t *testing.T) {
	f := newFixture(t)
	pod := f.StartWorkspace("coder", plainSandbox)
	f.RequireNoError(f.Delete(t.Context(), pod, client.GracePeriodSeconds(0)))
	if got := f.WaitForWorkspace("coder", "Stopping").Status.Identity.PodUID; got != "" {
		t.Errorf("podUID = %s, expected none", got)
	}
	f.FinishPodDeletion(pod, 137)
	if f.WaitForPod("coder").UID == pod.UID {
		t.Error("the pod was not replaced")
	}
}

func TestDeletedWorkspaceKeepsItsPolicyUntilThePodHasStopped(t *testing.T) {
	f := newFixture(t)
	pod := f.StartWorkspace("coder", plainSandbox)
	f.RequireNoError(f.Delete(t.Context(), &v1alpha1.AgentWorkspace{ObjectMeta: f.ObjectMeta("coder")}))
	garbageCollector := f.ImpersonateUser("system:kube-controller-manager", "system:masters")
	f.RequireNoError(garbageCollector.Delete(t.Context(), &networkingv1.NetworkPolicy{ObjectMeta: f.ObjectMeta(pod.Name)}))

	if status := f.WaitForWorkspace("coder", "Stopping").Status; status.Phase != v1alpha1.WorkspaceTerminating || status.Identity.PodUID != "" {
		t.Errorf("status = %+v, expected Terminating with no podUID", status)
	}
	harness.WaitForObject(f, pod.Name, func(policy *networkingv1.NetworkPolicy) bool { return isDeleting(policy) })
	f.FinishPodDeletion(pod, 0)
	harness.WaitForDeletion[corev1.Pod](f, pod.Name)
	harness.WaitForDeletion[networkingv1.NetworkPolicy](f, pod.Name)
	harness.WaitForDeletion[corev1.ServiceAccount](f, pod.Name)
	harness.WaitForDeletion[v1alpha1.AgentWorkspace](f, "coder")
}

func TestSuspendStopsThePodUntilItIsUnset(t *testing.T) {
	f := newFixture(t)
	pod := f.StartWorkspace("coder", plainSandbox)
	f.ApplySpec("AgentWorkspace", "coder", `{suspend: true, sandbox: {image: "agent:1"}}`)
	f.FinishPodDeletion(pod, 0)
	if phase := f.WaitForWorkspace("coder", "Suspended").Status.Phase; phase != v1alpha1.WorkspaceSuspended || len(f.ListPods()) > 0 {
		t.Errorf("got the phase %s and %d pods, expected Suspended and none", phase, len(f.ListPods()))
	}
	f.StartWorkspace("coder", plainSandbox)
}

func TestConflictingNetworkPolicyStopsThePodAndIsReported(t *testing.T) {
	f := newFixture(t)
	pod := f.StartWorkspace("coder", plainSandbox)
	const policy = `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: open}, spec: {podSelector: SELECTOR, egress: [{}]}}`
	f.MustApply(strings.Replace(policy, "SELECTOR", "{}", 1))

	harness.WaitForObject(f, pod.Name, func(pod *corev1.Pod) bool { return isDeleting(pod) && *pod.DeletionGracePeriodSeconds == 1 })
	f.FinishPodDeletion(pod, 137)
	harness.WaitForDeletion[corev1.Pod](f, pod.Name)
	workspace := f.WaitForWorkspace("coder", "NetworkWidened", "NetworkPolicy open", "DoesNotExist")
	if !meta.IsStatusConditionTrue(workspace.Status.Conditions, v1alpha1.ConditionStalled) {
		t.Errorf("the workspace is not Stalled: %v", workspace.Status.Conditions)
	}

	f.MustApply(strings.Replace(policy, "SELECTOR", "{matchExpressions: [{key: sallyport.dev/sandbox, operator: DoesNotExist}]}", 1))
	f.StartPod(f.WaitForPod("coder"))
	f.WaitForWorkspace("coder", "Running")
}

func TestAgentIsStoppedIfARestartedSidecarFindsTheNetworkOpen(t *testing.T) {
	f := newFixture(t)
	pod := f.StartWorkspace("coder", plainSandbox)
	agentStart := time.Now()
	reportIsolationFailure := func(offset time.Duration) {
		status := harness.NewPodStatus(corev1.PodRunning, corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(agentStart)}})
		status.InitContainerStatuses = []corev1.ContainerStatus{{Name: sandbox.SidecarContainer, LastTerminationState: corev1.ContainerState{
			Terminated: &corev1.ContainerStateTerminated{ExitCode: protocol.ExitNotIsolated, StartedAt: metav1.NewTime(agentStart.Add(offset))},
		}}}
		f.SetPodStatus(pod, status)
	}
	reportIsolationFailure(-time.Minute)
	if controllers.IsRunningWithoutIsolation(harness.WaitForObject[corev1.Pod](f, pod.Name, nil)) {
		t.Error("an isolation failure from before the agent started was counted, expected it to be ignored")
	}
	reportIsolationFailure(time.Minute)
	harness.WaitForObject(f, pod.Name, func(pod *corev1.Pod) bool { return isDeleting(pod) })
}

func TestWorkspaceWaitsForMissingReferenceAndReportsIt(t *testing.T) {
	for name, c := range map[string]struct{ spec, reason, messagePart, missingManifest string }{
		"template": {
			`{templateRef: {name: late}}`, "TemplateNotFound", "late",
			`{apiVersion: sallyport.dev/v1alpha1, kind: WorkspaceTemplate, metadata: {name: late}, spec: {sandbox: {image: a}}}`,
		},
		"credential": {
			`{sandbox: {image: a}, egress: [{name: model, host: model.example, credential: {header: {name: key, secretKeyRef: {name: late, key: k}}}}]}`,
			"SecretUnusable", "Secret late does not exist",
			`{apiVersion: v1, kind: Secret, metadata: {name: late, labels: {sallyport.dev/credential: "true"}}, stringData: {k: v}}`,
		},
		"pull secret": {
			`{sandbox: {image: a, imagePullSecrets: [{name: late}]}}`, "SecretUnusable", "late",
			`{apiVersion: v1, kind: Secret, metadata: {name: late}}`,
		},
		"file": {
			`{sandbox: {image: a, files: [{path: /task, configMapKeyRef: {name: late, key: k}}]}}`, "FileNotFound", "ConfigMap late",
			`{apiVersion: v1, kind: ConfigMap, metadata: {name: late}, data: {k: v}}`,
		},
		"runtime class": {
			`{sandbox: {image: a, runtimeClassName: late}}`, "Refused", `RuntimeClass "late" not found`,
			`{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: late}, handler: late}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.ApplySpec("AgentWorkspace", "coder", c.spec)
			if f.WaitForWorkspace("coder", c.reason, c.messagePart).Status.Phase != v1alpha1.WorkspacePending || len(f.ListPods()) > 0 {
				t.Error("the workspace is not Pending or has a pod, expected it to wait")
			}
			f.MustApply(c.missingManifest)
			// The update triggers a reconcile, so that the test does not wait for the periodic one.
			f.RequireNoError(harness.UpdateObject(f, f, "coder", func(w *v1alpha1.AgentWorkspace) { w.Labels = map[string]string{"trigger": "reconcile"} }))
			f.WaitForPod("coder")
		})
	}
}

func TestLateTrustedTemplateDoesNotTaintAndItsDeletionKeepsThePod(t *testing.T) {
	f := newFixture(t)
	f.ApplySpec("AgentWorkspace", "coder", `{templateRef: {name: base}}`)
	f.WaitForWorkspace("coder", "TemplateNotFound")
	f.ApplySpec("WorkspaceTemplate", "base", `{inputs: Trusted, sandbox: {image: a}}`)
	pod := f.StartWorkspace("coder", `{templateRef: {name: base}}`)

	f.RequireNoError(f.Delete(t.Context(), &v1alpha1.WorkspaceTemplate{ObjectMeta: f.ObjectMeta("base")}))
	workspace := f.WaitForWorkspace("coder", "TemplateNotFound")
	if workspace.Status.Identity.PodUID != pod.UID || metav1.HasAnnotation(workspace.ObjectMeta, v1alpha1.TaintedAnnotation) {
		t.Errorf("got %+v, expected the same pod and no taint", workspace)
	}
}

// newStaleReconciler returns a workspace reconciler whose cache holds only the objects cached, in their given state.
func newStaleReconciler(f *harness.Fixture, cached ...client.Object) reconcile.Reconciler {
	return newReconciler(f, interceptor.Funcs{
		Get: func(_ context.Context, _ client.WithWatch, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
			for _, object := range cached {
				if key == client.ObjectKeyFromObject(object) && f.Scheme().Convert(object.DeepCopyObject(), into, nil) == nil {
					return nil
				}
			}
			return apierrors.NewNotFound(schema.GroupResource{}, key.Name)
		},
	})
}

// newReconciler returns a workspace reconciler whose cached client reads from the API server, except where faults
// intercept a request.
func newReconciler(f *harness.Fixture, faults interceptor.Funcs) reconcile.Reconciler {
	f.T.Helper()
	managerClient := f.ImpersonateUser(harness.ManagerUser)
	reconciler, err := controllers.NewWorkspaceReconciler(f.T.Context(), interceptor.NewClient(managerClient, faults), managerClient, controllers.Options{
		SidecarImage: harness.SidecarImage, SidecarPullPolicy: corev1.PullIfNotPresent,
		Namespace: harness.OperatorNamespace, GatewayService: protocol.GatewayService,
		CABundles: func() (gateway, egress []byte) { return []byte("gateway CA"), []byte("egress CA") },
	})
	f.RequireNoError(err)
	return reconciler
}

func reconcileWithStaleCache(f *harness.Fixture, workspace *v1alpha1.AgentWorkspace) {
	f.T.Helper()
	_, err := newStaleReconciler(f, workspace).Reconcile(f.T.Context(), ctrl.Request{NamespacedName: f.ObjectKey(workspace.Name)})
	f.RequireNoError(err)
}

func TestStaleCacheCreatesNoSecondPod(t *testing.T) {
	f := sharedHarness.NewFixture(t)
	f.ApplySpec("AgentWorkspace", "coder", plainSandbox)
	initial := harness.WaitForObject[v1alpha1.AgentWorkspace](f, "coder", nil)
	reconcileWithStaleCache(f, initial)
	pod := f.WaitForPod("coder")

	reconcileWithStaleCache(f, initial)
	reconcileWithStaleCache(f, harness.WaitForObject[v1alpha1.AgentWorkspace](f, "coder", nil))
	if pods := f.ListPods(); len(pods) != 1 || f.WaitForWorkspace("coder", "Starting").Status.Identity.PodUID != pod.UID {
		t.Errorf("got %d pods, expected only the first, with its UID still in status.identity", len(pods))
	}
}

func TestWorkspaceReportsPodCreationError(t *testing.T) {
	f := newFixture(t)
	pod := f.StartWorkspace("coder", plainSandbox)
	f.ApplySpec("AgentWorkspace", "coder", `{suspend: true, sandbox: {image: "agent:1"}}`)
	f.FinishPodDeletion(pod, 0)
	f.WaitForWorkspace("coder", "Suspended")
	f.StopManagers()

	f.ApplySpec("AgentWorkspace", "coder", plainSandbox)
	outage := apierrors.NewInternalError(errors.New(`failed calling webhook "mesh.example"`))
	reconciler := newReconciler(f, interceptor.Funcs{
		Create: func(context.Context, client.WithWatch, client.Object, ...client.CreateOption) error { return outage },
	})
	if _, err := reconciler.Reconcile(t.Context(), ctrl.Request{NamespacedName: f.ObjectKey("coder")}); !errors.Is(err, outage) {
		t.Errorf("Reconcile returned %v, expected the API error so that it is retried", err)
	}
	f.WaitForWorkspace("coder", "Retrying", "mesh.example")
	f.StartManager()
	f.WaitForPod("coder")
}
