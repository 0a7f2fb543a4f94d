package controllers

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/yaml"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/sandbox"
	"sallyport.dev/sallyport/test/testenv"
)

// The API server is private, since a default PriorityClass applies to every namespace, and envtest disables the
// ServiceAccount plugin by default.
func TestBuiltInAdmissionPluginsNeedNoAllowlist(t *testing.T) {
	t.Parallel()
	server := testenv.MustStartAPIServer(t, func(env *envtest.Environment) {
		env.ControlPlane.GetAPIServer().Configure().Disable("disable-admission-plugins").
			Set("enable-admission-plugins", "AlwaysPullImages,ExtendedResourceToleration,PodNodeSelector")
	})
	namespace := server.CreateTestNamespace(t)
	server.MustApply(t, namespace, `
{apiVersion: v1, kind: LimitRange, metadata: {name: defaults}, spec: {limits: [{type: Container, default: {ephemeral-storage: 1Gi}}]}}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: standard}, value: 10, globalDefault: true}
---
{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: isolated}, handler: isolated, overhead: {podFixed: {memory: 100Mi}},
 scheduling: {nodeSelector: {runtime: isolated}, tolerations: [{key: isolated, operator: Exists}]}}`)
	owner := sandbox.NewWorkspaceOwner(&v1alpha1.AgentWorkspace{ObjectMeta: metav1.ObjectMeta{Name: "coder", UID: "workspace-uid"}})
	account := sandbox.NewServiceAccount(namespace, sandbox.GenerateName("coder", "seed"), owner)
	account.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "registry"}}
	testenv.RequireNoError(t, server.Create(t.Context(), account))
	var spec v1alpha1.Sandbox
	testenv.RequireNoError(t, yaml.UnmarshalStrict([]byte(`{image: a, runtimeClassName: isolated, storage: {size: 1Gi}, files: [{path: /workspace/a/b, content: c}],
  resources: {limits: {example.com/gpu: 1, cpu: 1500u}}}`), &spec))
	built := sandbox.NewPod(account, owner, &spec, sandbox.Sidecar{Image: "sidecar:1"})
	sandbox.InjectBridge(built, &v1alpha1.StdioServer{}, sandbox.Sidecar{Image: "sidecar:1"})

	// The plugins read their objects from caches.
	testenv.WaitUntil(t, func() error {
		pod := built.DeepCopy()
		err := server.Create(t.Context(), pod, client.DryRunAll)
		if err == nil && (pod.Spec.PriorityClassName == "" || len(pod.Spec.ImagePullSecrets) == 0 || pod.Spec.Overhead == nil ||
			len(pod.Spec.Tolerations) != 4 || pod.Annotations["kubernetes.io/limit-ranger"] == "") {
			err = fmt.Errorf("a plugin has not mutated the pod: %+v", pod)
		}
		return err
	})
	creator := &sandboxManager{client: kubeClient{Client: server.Cluster, apiReader: server.Cluster}, now: time.Now}
	if _, result, err := creator.createPod(t.Context(), built); err != nil || result != startingState {
		t.Fatalf("got the state %+v and the error %v, expected %+v", result, err, startingState)
	}
	var pods corev1.PodList
	testenv.RequireNoError(t, server.List(t.Context(), &pods, client.InNamespace(namespace)))
	if len(pods.Items) != 1 || sandbox.HasIntegrityGate(&pods.Items[0]) {
		t.Errorf("got the pods %+v, expected one with no gate", pods.Items)
	}
}
