package controllers_test

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/manager"
	"sallyport.dev/sallyport/internal/sandbox"
	"sallyport.dev/sallyport/test/harness"
)

// JSON patches in YAML, modeled on common injectors.
const (
	cloudTokenPatch = `
- {op: add, path: /spec/volumes/-, value: {name: cloud-token, projected: {sources: [{serviceAccountToken: {audience: sts.example.com, path: token}}]}}}
- {op: add, path: /spec/containers/0/volumeMounts/-, value: {name: cloud-token, mountPath: /var/run/cloud}}
- {op: add, path: /spec/containers/0/env/-, value: {name: CLOUD_ROLE, value: admin}}`
	hostSocketPatch = `[{op: add, path: /spec/volumes/-, value: {name: runtime, hostPath: {path: /run/example.sock}}}]`
)

func newContainerPatch(list, userField, mounts string) string {
	return fmt.Sprintf(`[{op: add, path: /spec/%s/-, value: {name: injected, image: injected, volumeMounts: [%s],
  securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, %s}}}]`, list, mounts, userField)
}

// requestFilter selects the requests that a test's webhook mutates.
type requestFilter func(*admissionv1.AdmissionRequest) bool

func isCreate(request *admissionv1.AdmissionRequest) bool {
	return request.Operation == admissionv1.Create
}

// startMutatingWebhook applies patch to the selected requests for pods in the namespace, until stop is called.
func startMutatingWebhook(f *harness.Fixture, patch string, selects requestFilter) (stop func()) {
	f.T.Helper()
	encodedPatch, err := yaml.YAMLToJSON([]byte(patch))
	f.RequireNoError(err)
	const probeName = "webhook-probe"
	var isCalled, isStopped atomic.Bool
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		isCalled.Store(true)
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
		if review.Request.Name != probeName && !isStopped.Load() && selects(review.Request) {
			review.Response.Patch, review.Response.PatchType = encodedPatch, new(admissionv1.PatchTypeJSONPatch)
		}
		_ = json.NewEncoder(w).Encode(review)
	}))
	f.T.Cleanup(server.Close)
	f.RequireNoError(f.Create(f.T.Context(), &registrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: f.Namespace},
		Webhooks: []registrationv1.MutatingWebhook{{
			Name: "injector.example.com", AdmissionReviewVersions: []string{"v1"},
			SideEffects: new(registrationv1.SideEffectClassNone), TimeoutSeconds: new(int32(30)),
			ClientConfig: registrationv1.WebhookClientConfig{
				URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
			},
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: f.Namespace}},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Create, registrationv1.Update},
				Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
			}},
		}},
	}))
	// The API server loads the webhook and the policy asynchronously.
	waitForDenial(f, "sallyport-pod-integrity", "a pod with no gate", func() error {
		err := f.ImpersonateUser(harness.ManagerUser).Create(f.T.Context(), newOrdinaryPod(f, probeName), client.DryRunAll)
		if !isCalled.Load() {
			return nil
		}
		return err
	})
	return func() { isStopped.Store(true) }
}

// startManagerWithAllowlist starts a manager that lets admission mutate a sandbox's pod at paths.
func startManagerWithAllowlist(f *harness.Fixture, paths ...string) {
	f.StartManager(func(options *manager.Options) {
		for _, path := range paths {
			f.RequireNoError(options.AllowedPodMutations.Add(path))
		}
	})
}

func newOrdinaryPod(f *harness.Fixture, name string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: f.ObjectMeta(name), Spec: corev1.PodSpec{
		Containers: []corev1.Container{{Name: "main", Image: "main"}}, Volumes: []corev1.Volume{{Name: "data"}},
	}}
}

func requireNoSchedulablePod(f *harness.Fixture) {
	f.T.Helper()
	for _, pod := range f.ListPods() {
		if !sandbox.HasIntegrityGate(&pod) {
			f.T.Fatalf("pod %s can be scheduled: %+v", pod.Name, pod.Spec)
		}
	}
}

func TestMutatedPodIsRejectedUntilTheWebhookExcludesIt(t *testing.T) {
	for _, test := range []struct {
		name, patch string
		allowlist   []string
		expected    []string
	}{
		{name: "cloud token", patch: cloudTokenPatch, expected: []string{
			"added spec.volumes[cloud-token]", "added spec.containers[agent].env[CLOUD_ROLE]",
			"added spec.containers[agent].volumeMounts[/var/run/cloud]", "allowedPodMutations",
		}},
		{name: "host socket", patch: hostSocketPatch, expected: []string{"added spec.volumes[runtime]"}},
		{name: "init container", patch: newContainerPatch("initContainers", "runAsUser: 2000", ""), expected: []string{"added spec.initContainers[injected]"}},
		{name: "dnsPolicy", patch: `[{op: replace, path: /spec/dnsPolicy, value: ClusterFirst}]`, expected: []string{"changed spec.dnsPolicy"}},
		{
			name: "network attachment", patch: `[{op: add, path: /metadata/annotations, value: {k8s.v1.cni.cncf.io/networks: storage}}]`,
			expected: []string{"added metadata.annotations[k8s.v1.cni.cncf.io/networks]"},
		},
		{
			name: "allowlisted container with the sidecar's UID", patch: newContainerPatch("containers", "runAsUser: 65533", ""),
			allowlist: []string{"spec.containers[injected]"}, expected: []string{`container "injected" must set a runAsUser other than the sidecar's, 65533`},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := sharedHarness.NewFixture(t)
			startManagerWithAllowlist(f, test.allowlist...)
			stop := startMutatingWebhook(f, test.patch, isCreate)
			f.ApplySpec("AgentWorkspace", "coder", plainSandbox)
			f.WaitForWorkspace("coder", v1alpha1.ReadyReasonPodModified, append(test.expected, "exclude pods with the label sallyport.dev/managed")...)
			if pods := f.ListPods(); len(pods) != 0 {
				t.Fatalf("got %d pods, expected none", len(pods))
			}
			stop()
			f.StartWorkspace("coder", plainSandbox)
		})
	}
}

func TestMutatedWarmPodsAndStdioServersAreRejectedAndOtherPodsAreNot(t *testing.T) {
	f := newFixture(t)
	startMutatingWebhook(f, hostSocketPatch, isCreate)
	isRejected := func(health v1alpha1.Health) bool {
		condition := getReadyCondition(health)
		return condition.Reason == v1alpha1.ReadyReasonPodModified && strings.Contains(condition.Message, "added spec.volumes[runtime]")
	}
	f.ApplySpec("WorkspaceTemplate", "pool", `{warm: 2, sandbox: {image: a}}`)
	f.ApplySpec("ToolServer", "notes", `{stdio: {image: a, command: [notes]}, tools: [{name: list, effect: Read, inputSchema: {type: object}}]}`)
	harness.WaitForObject(f, "pool", func(template *v1alpha1.WorkspaceTemplate) bool { return isRejected(template.Status.Health) })
	harness.WaitForObject(f, "notes", func(server *v1alpha1.ToolServer) bool { return isRejected(server.Status.Health) })
	requireNoSchedulablePod(f)

	ordinary := newOrdinaryPod(f, "ordinary")
	f.RequireNoError(f.Create(t.Context(), ordinary))
	if len(ordinary.Spec.Volumes) != 2 {
		t.Errorf("the ordinary pod has the volumes %v, expected the injected one too", ordinary.Spec.Volumes)
	}
}

func TestMutationThatADryRunDoesNotShowNeverRuns(t *testing.T) {
	f := newFixture(t)
	stop := startMutatingWebhook(f, hostSocketPatch, func(request *admissionv1.AdmissionRequest) bool {
		return isCreate(request) && !*request.DryRun
	})
	f.ApplySpec("AgentWorkspace", "coder", plainSandbox)
	f.WaitForWorkspace("coder", v1alpha1.ReadyReasonPodModified, "added spec.volumes[runtime]")
	requireNoSchedulablePod(f)
	waitForDenial(f, "sallyport-pod-integrity", "removal of the gate by an administrator", func() error {
		return f.Patch(t.Context(), f.WaitForPod("coder"), newMergePatch(`{"spec": {"schedulingGates": null}}`), client.DryRunAll)
	})

	stop()
	pod := harness.WaitForObject(f, f.WaitForPod("coder").Name, func(pod *corev1.Pod) bool { return !sandbox.HasIntegrityGate(pod) })
	if slices.ContainsFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool { return volume.HostPath != nil }) {
		t.Error("the gate was removed from the mutated pod")
	}
}

func TestWebhookCannotBypassTheIntegrityGate(t *testing.T) {
	isUpdate := func(request *admissionv1.AdmissionRequest) bool { return !isCreate(request) }
	for _, test := range []struct {
		name, patch string
		selects     requestFilter
		expected    string
	}{
		{"gate removed on create", `[{op: remove, path: /spec/schedulingGates}]`, isCreate, "the scheduling gate"},
		{"image changed on update", `[{op: replace, path: /spec/initContainers/0/image, value: other}]`, isUpdate, "changed an image"},
		{"annotation added on update", `[{op: add, path: /metadata/annotations, value: {example.com/role: admin}}]`, isUpdate, "added an annotation"},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := newFixture(t)
			stop := startMutatingWebhook(f, test.patch, test.selects)
			f.ApplySpec("AgentWorkspace", "coder", plainSandbox)
			f.WaitForWorkspace("coder", v1alpha1.ReadyReasonRefused, "sallyport-pod-integrity", test.expected)
			requireNoSchedulablePod(f)
			stop()
			f.StartWorkspace("coder", plainSandbox)
		})
	}
}

func TestNetworkCannotBeAttachedToARunningSandbox(t *testing.T) {
	f := newFixture(t)
	pod := f.StartWorkspace("coder", plainSandbox)
	annotate := func(key string) error {
		return f.Patch(t.Context(), pod, newMergePatch(fmt.Sprintf(`{"metadata": {"annotations": {%q: "a"}}}`, key)), client.DryRunAll)
	}
	waitForDenial(f, "sallyport-pod-integrity", "a network attachment", func() error { return annotate("k8s.v1.cni.cncf.io/networks") })
	f.RequireNoError(annotate("k8s.v1.cni.cncf.io/network-status"))
}

func TestAllowlistedMutationRuns(t *testing.T) {
	f := sharedHarness.NewFixture(t)
	startManagerWithAllowlist(f, "spec.volumes[cloud-token]", "spec.containers[*].env[CLOUD_*]", "spec.containers[agent].volumeMounts[/var/run/cloud]")
	startMutatingWebhook(f, cloudTokenPatch, isCreate)
	pod := f.StartWorkspace("coder", plainSandbox)
	if !slices.Contains(pod.Spec.Containers[0].Env, corev1.EnvVar{Name: "CLOUD_ROLE", Value: "admin"}) {
		t.Errorf("the agent has the variables %v, expected CLOUD_ROLE", pod.Spec.Containers[0].Env)
	}
}
