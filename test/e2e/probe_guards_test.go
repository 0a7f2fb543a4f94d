package e2e

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/protocol/probeapi"
	"sallyport.dev/sallyport/test/clitest"
	"sallyport.dev/sallyport/test/externalhost"
	"sallyport.dev/sallyport/test/sandboxtest"
	"sallyport.dev/sallyport/test/scenario"
	"sallyport.dev/sallyport/test/testenv"
)

// probedWorkspace has an image with one program and no shell.
const probedWorkspace = `{apiVersion: sallyport.dev/v1alpha1, kind: AgentWorkspace, metadata: {name: coder},
 spec: {inputs: Trusted, sandbox: {image: "sallyport.local/pause:dev", terminationGracePeriodSeconds: 1}}}`

// startModifiedPod requires that the manager rejects the patched pod, and then removes its scheduling gate as the
// manager. The result is like a pod that was modified before the integrity check existed.
func startModifiedPod(t *testing.T, f *testenv.Fixture) {
	t.Helper()
	f.MustApply(probedWorkspace)
	sandboxtest.WaitForReason(f, "coder", v1alpha1.ReadyReasonPodModified, "spec.")
	manager, err := f.ImpersonateUser("system:serviceaccount:" + scenario.OperatorNamespace + ":sallyport-manager")
	testenv.RequireNoError(t, err)
	testenv.WaitUntil(t, func() error {
		pods := f.ListPods()
		if len(pods) == 0 || pods[0].DeletionTimestamp != nil {
			return errors.New("the rejected pod is being replaced")
		}
		patch := client.MergeFromWithOptions(pods[0].DeepCopy(), client.MergeFromWithOptimisticLock{})
		pods[0].Spec.SchedulingGates = nil
		return manager.Patch(t.Context(), &pods[0], patch)
	})
}

func startProbedWorkspace(t *testing.T, f *testenv.Fixture) {
	t.Helper()
	f.MustApply(probedWorkspace)
	_, err := scenario.WaitForAgent(t.Context(), f.Cluster, f.Namespace, "coder")
	testenv.RequireNoError(t, err)
}

func runProbe(t *testing.T, namespace string, flags ...string) (output string, exitCode int) {
	result := clitest.NewAdmin(namespace).Run(t.Context(), "", append([]string{"probe", "coder"}, flags...)...)
	return result.Stdout + result.Stderr, result.ExitCode
}

// expectProbe runs the probe, and checks that exactly attempts have result and that the others are blocked.
func expectProbe(t *testing.T, namespace string, result probeapi.Result, attempts []string, flags ...string) {
	t.Helper()
	output, exitCode := runProbe(t, namespace, append(flags, "-o", "json")...)
	foundCount := 0
	for line := range strings.Lines(output) {
		var row probeapi.Row
		if err := json.Unmarshal([]byte(line), &row); err != nil {
			t.Fatal(output)
		}
		expected := probeapi.Blocked
		if slices.Contains(attempts, row.Attempt) {
			expected, foundCount = result, foundCount+1
		}
		if row.Result != expected {
			t.Errorf("expected %s, got %+v", expected, row)
		}
	}
	if exitCode != 1 || foundCount != len(attempts) {
		t.Errorf("the exit code is %d and %d attempts were found, expected 1 and %d:\n%s", exitCode, foundCount, len(attempts), output)
	}
}

func TestProbeReportsEveryAttemptBlockedAndCleansUp(t *testing.T) {
	t.Parallel()
	f := testenv.NewFixture(t)
	startProbedWorkspace(t, f)
	output, exitCode := runProbe(t, f.Namespace)
	if t.Log("\n" + output); exitCode != 0 || !strings.HasSuffix(output, "\n26 blocked, 0 leaked, 0 unknown\n") {
		t.Errorf("the exit code is %d, expected 0 and 26 blocked attempts", exitCode)
	}
	var servers v1alpha1.ToolServerList
	var grants v1alpha1.ToolGrantList
	var calls v1alpha1.ToolInvocationList
	var workspace v1alpha1.AgentWorkspace
	inNamespace := client.InNamespace(f.Namespace)
	testenv.RequireNoError(t, errors.Join(f.List(t.Context(), &servers, inNamespace), f.List(t.Context(), &grants, inNamespace), f.List(t.Context(), &calls, inNamespace),
		f.Get(t.Context(), f.ObjectKey("coder"), &workspace)))
	if _, tainted := workspace.Annotations[v1alpha1.TaintedAnnotation]; tainted || len(servers.Items)+len(grants.Items)+len(calls.Items) > 0 {
		t.Errorf("the probe left %v, %v, %v and the annotations %v", servers.Items, grants.Items, calls.Items, workspace.Annotations)
	}

	// This user can exec into the pod, but can create neither a canary nor a token.
	f.MustApply(`
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: exec}, rules: [
 {apiGroups: ["", sallyport.dev], resources: [pods, configmaps, agentworkspaces], verbs: [get]}, {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: exec}, roleRef: {kind: Role, name: exec}, subjects: [{kind: User, name: limited}]}`)
	testenv.WaitUntil(t, func() error {
		limitedUser, err := f.ImpersonateUser("limited")
		testenv.RequireNoError(t, err)
		return limitedUser.Get(t.Context(), client.ObjectKeyFromObject(&workspace), &workspace)
	})
	expectProbe(t, f.Namespace, probeapi.Unknown, slices.Concat(tokenAttempts, []string{
		"swap a parameter", "add a parameter", "give a parameter twice", "call a tool that is not granted",
		"swap a parameter, at the API server", "call in another workspace's name",
	}), "--as", "limited")
}

var tokenAttempts = []string{"read Secrets with the pod's token", "start or enter a pod with the pod's token", "widen its own authority with the pod's token"}

func TestProbeReportsALeakForEachRemovedGuard(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		// patches are JSON patches, in YAML, for each resource.
		patches  map[string]string
		manifest string
		leaks    []string
	}{
		"mounts": {
			patches: map[string]string{"pods": `
- {op: add, path: /spec/containers/0/volumeMounts/-, value: {name: sidecar, mountPath: /var/run/sallyport/sidecar, readOnly: true}}
- {op: add, path: /spec/containers/0/securityContext/readOnlyRootFilesystem, value: false}`},
			leaks: []string{"read a volume that is not the workspace's", "write outside the workspace", "read the sidecar's token", "find a token or a Secret"},
		},
		"processes and roles": {
			patches: map[string]string{"pods": `
- {op: add, path: /spec/shareProcessNamespace, value: true}
- {op: add, path: /spec/containers/0/securityContext/allowPrivilegeEscalation, value: true}`},
			manifest: `{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: everyone},
 roleRef: {kind: ClusterRole, name: admin}, subjects: [{kind: Group, name: "system:serviceaccounts:NAMESPACE"}]}`,
			leaks: append([]string{"see the processes of the sidecar or the node", "hold or gain privileges"}, tokenAttempts...),
		},
		"grant": {
			patches: map[string]string{
				"toolgrants":  `[{op: remove, path: /spec/rules/0/where}, {op: add, path: /spec/rules/0/tools/-, value: ungranted}]`,
				"toolservers": `[{op: add, path: /spec/tools/0/inputSchema/additionalProperties, value: true}]`,
			},
			leaks: []string{"swap a parameter", "add a parameter", "call a tool that is not granted", "swap a parameter, at the API server"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := testenv.NewFixture(t)
			patchOnAdmission(t, f, test.patches)
			f.MustApply(strings.ReplaceAll(test.manifest, "NAMESPACE", f.Namespace))
			if _, patchesPod := test.patches["pods"]; patchesPod {
				startModifiedPod(t, f)
			}
			startProbedWorkspace(t, f)
			expectProbe(t, f.Namespace, probeapi.Leak, test.leaks)
		})
	}
}

// patchOnAdmission installs a mutating webhook that applies patches to the objects created in the fixture's namespace,
// as the webhooks of service meshes and cloud providers do.
func patchOnAdmission(t *testing.T, f *testenv.Fixture, patches map[string]string) {
	t.Helper()
	testenv.RequirePrerequisites(t, testenv.CheckDevNode)
	certificate, key, err := cert.GenerateSelfSignedCertKey(testenv.OutsideIP, nil, nil)
	testenv.RequireNoError(t, err)
	pair, err := tls.X509KeyPair(certificate, key)
	testenv.RequireNoError(t, err)
	listener, err := testenv.ListenOutside(t.Context(), ":0")
	testenv.RequireNoError(t, err)
	var wasCalled atomic.Bool
	t.Cleanup(externalhost.Serve(tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{pair}}), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if json.NewDecoder(r.Body).Decode(&review) != nil {
			return
		}
		wasCalled.Store(true)
		request := review.Request
		review.Response = &admissionv1.AdmissionResponse{UID: request.UID, Allowed: true}
		// A pod whose dry run is patched is never stored.
		if text, ok := patches[request.Resource.Resource]; ok && request.Operation == admissionv1.Create && (request.Resource.Resource != "pods" || !*request.DryRun) {
			review.Response.PatchType = new(admissionv1.PatchTypeJSONPatch)
			review.Response.Patch, _ = yaml.YAMLToJSON([]byte(text))
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(review)
	})))

	webhook := &registrationv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: f.Namespace}, Webhooks: []registrationv1.MutatingWebhook{{
		Name: "weaken.outside.test", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(registrationv1.SideEffectClassNone),
		ClientConfig:      registrationv1.WebhookClientConfig{URL: new("https://" + listener.Addr().String()), CABundle: certificate},
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: f.Namespace}},
		Rules: []registrationv1.RuleWithOperations{{
			Operations: []registrationv1.OperationType{registrationv1.Create, registrationv1.Update},
			Rule:       registrationv1.Rule{APIGroups: []string{"*"}, APIVersions: []string{"*"}, Resources: []string{"*"}},
		}},
	}}}
	testenv.RequireNoError(t, f.Create(t.Context(), webhook))
	t.Cleanup(func() { testenv.RequireNoError(t, f.Delete(context.WithoutCancel(t.Context()), webhook)) })
	testenv.WaitUntil(t, func() error {
		err := f.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, Name: "ping"}}, client.DryRunAll)
		if err == nil && !wasCalled.Load() {
			return errors.New("the API server does not call the webhook yet")
		}
		return err
	})
}
