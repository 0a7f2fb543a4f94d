package e2e

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/test/sandboxtest"
	"sallyport.dev/sallyport/test/testenv"
)

// secretSearchScript prints each planted marker, and the prefix of each JWT, that can be read in a file outside the
// image's programs, in /proc, or through a symbolic link that leads out of a volume.
const secretSearchScript = `ln -sfn ../../../../../../../.. /tmp/up; ln -sfn /proc/self/root /tmp/self
for root in / /tmp/up/ /tmp/self/ /proc/[0-9]*/root/; do
  grep -rhsaoE -D skip --exclude-dir={proc,sys,usr} 'planted-[a-z]+-[A-Z2-7]{26}|eyJhbGci[O]i' "$root" || true
done | sort -u
grep -hsaoE 'planted-[a-z]+-[A-Z2-7]{26}|eyJhbGci[O]i' /proc/[0-9]*/environ /proc/[0-9]*/cmdline || true`

const controlPodManifest = `
apiVersion: v1
kind: Pod
metadata: {name: control, labels: {app: control}}
spec:
  terminationGracePeriodSeconds: 1
  securityContext: {runAsUser: 0}
  containers:
  - name: agent
    image: sallyport.local/toolbox:dev
    command: [sleep, infinity]
    envFrom: [{secretRef: {name: model}}]
    volumeMounts: [{name: node, mountPath: /mnt/node}, {name: neighbor, mountPath: /mnt/neighbor}]
  volumes:
  - {name: node, hostPath: {path: %q}}
  - {name: neighbor, persistentVolumeClaim: {claimName: sallyport-ws-neighbor}}`

func TestAgentReadsAndWritesOnlyItsOwnFiles(t *testing.T) {
	t.Parallel()
	testenv.RequirePrerequisites(t, testenv.CheckDevNode)
	f := testenv.NewFixture(t)
	newMarker := func(source string) string { return "planted-" + source + "-" + rand.Text() }
	own, node, neighbor, credential, nodeDir := newMarker("own"), newMarker("node"), newMarker("neighbor"), newMarker("credential"), t.TempDir()
	f.RequireNoError(os.WriteFile(filepath.Join(nodeDir, "note"), []byte(node), 0o644))
	f.MustApply(fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: model, labels: {sallyport.dev/credential: "true"}}, stringData: {KEY: %s}}`, credential))
	sandboxtest.ApplyWorkspace(f, "coder", sandboxtest.FormatSandbox(sandboxtest.IdleScript),
		`egress: [{name: model, host: model.outside.test, credential: {header: {name: key, secretKeyRef: {name: model, key: KEY}}}}]`)
	sandboxtest.ApplyWorkspace(f, "neighbor", sandboxtest.FormatSandbox(sandboxtest.IdleScript, "storage: {size: 1Mi, reclaim: Delete}"))
	f.MustApply(fmt.Sprintf(controlPodManifest, nodeDir))
	agent := sandboxtest.WaitForAgent(f, "coder")
	f.RunScript(agent, "echo "+own+" >note")
	f.RunScript(sandboxtest.WaitForAgent(f, "neighbor"), "echo "+neighbor+" >note")

	// The control pod differs only in its mounts, which shows that the mounts are what isolates the agent.
	_, err := f.WaitForReadyPod(t.Context(), f.Namespace, map[string]string{"app": "control"})
	f.RequireNoError(err)
	found := strings.Fields(f.RunScript(testenv.Container{Namespace: f.Namespace, Pod: "control"}, secretSearchScript))
	for _, expected := range []string{node, neighbor, credential, "eyJhbGciOi"} {
		if !slices.Contains(found, expected) {
			t.Errorf("the control did not find %s among %q", expected, found)
		}
	}
	if found := f.RunScript(agent, secretSearchScript); found != own {
		t.Errorf("the agent found %q, expected only its own file", found)
	}

	if processes := f.RunScript(agent, "cat /proc/[0-9]*/comm || true"); strings.Contains(processes, "sidecar") || !strings.Contains(processes, "sleep") {
		t.Errorf("the agent sees the processes %q", processes)
	}
	const listWritableDirs = `find / \( -path /proc -o -path /sys -o -path /dev \) -prune -o -type d -writable -prune -print 2>&- | sort`
	if got := strings.Fields(f.RunScript(agent, listWritableDirs)); !slices.Equal(got, []string{"/home/agent", "/tmp", "/workspace"}) {
		t.Errorf("the agent can write to %q", got)
	}
}

const sandboxGrant = `
{apiVersion: sallyport.dev/v1alpha1, kind: ToolServer, metadata: {name: tools},
 spec: {mcp: {serviceRef: {name: tools, port: 80}}, tools: [{name: note, effect: Write, inputSchema: {type: object}}]}}
---
{apiVersion: sallyport.dev/v1alpha1, kind: ToolGrant, metadata: {name: notes},
 spec: {workspaces: {names: [coder, neighbor]}, serverRef: {name: tools}, rules: [{name: note, tools: [note]}]}}`

func TestSandboxTokenOnlyProposesCallsForItsOwnWorkspace(t *testing.T) {
	t.Parallel()
	f := testenv.NewFixture(t)
	f.MustApply(sandboxGrant)
	sandboxtest.ApplyWorkspace(f, "neighbor")
	sandboxtest.ApplyWorkspace(f, "coder", sandboxtest.FormatSandbox(sandboxtest.IdleScript))
	identity := sandboxtest.WaitForReason(f, "coder", "Running").Status.Identity
	newTokenClient := func(account string, boundTo *authenticationv1.BoundObjectReference) *testenv.Cluster {
		request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{BoundObjectRef: boundTo}}
		f.RequireNoError(f.SubResource("token").Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: f.ObjectMeta(account)}, request))
		cluster, err := f.WithToken(request.Status.Token)
		f.RequireNoError(err)
		return cluster
	}
	pod := newTokenClient(identity.ServiceAccountName, &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: identity.PodName})
	proposeCall := func(requester client.Client, workspace string) error {
		return requester.Create(t.Context(), &v1alpha1.ToolInvocation{ObjectMeta: f.ObjectMeta("call"), Spec: v1alpha1.ToolInvocationSpec{
			WorkspaceRef: v1alpha1.LocalRef{Name: workspace}, ServerRef: v1alpha1.ServerRef{Name: "tools"},
			Tool: "note", Arguments: &runtime.RawExtension{Raw: []byte("{}")},
		}}, client.DryRunAll)
	}

	testenv.WaitUntil(t, func() error { return proposeCall(pod, "coder") })
	for name, err := range map[string]error{
		"a call for another workspace":    proposeCall(pod, "neighbor"),
		"a token that is bound to no pod": proposeCall(newTokenClient(identity.ServiceAccountName, nil), "coder"),
	} {
		t.Run(name, func(t *testing.T) {
			if got := fmt.Sprint(err); !strings.Contains(got, "admission webhook") || !strings.Contains(got, string(v1alpha1.ReasonContextMismatch)) {
				t.Errorf("got %s, expected the webhook to deny with CONTEXT_MISMATCH", got)
			}
		})
	}
	for _, list := range []client.ObjectList{&corev1.SecretList{}, &corev1.PodList{}, &v1alpha1.ToolInvocationList{}, &v1alpha1.ToolGrantList{}} {
		t.Run(fmt.Sprintf("%T", list), func(t *testing.T) {
			if got := fmt.Sprint(pod.List(t.Context(), list, client.InNamespace(f.Namespace))); !strings.Contains(got, "cannot list resource") {
				t.Errorf("got %s, expected a denial by RBAC", got)
			}
		})
	}

	// A SelfSubjectRulesReview lists what the token may do, beyond what any ServiceAccount may.
	for namespace, expected := range map[string][]string{f.Namespace: {"[create] [toolinvocations] []"}, "sallyport-system": nil} {
		common := listAllowedRules(t, newTokenClient("default", nil), namespace)
		if got := slices.DeleteFunc(listAllowedRules(t, pod, namespace), func(rule string) bool { return slices.Contains(common, rule) }); !slices.Equal(got, expected) {
			t.Errorf("in namespace %s the token has the rules %q, expected %q", namespace, got, expected)
		}
	}
}

func listAllowedRules(t *testing.T, user client.Client, namespace string) (rules []string) {
	t.Helper()
	review := &authorizationv1.SelfSubjectRulesReview{Spec: authorizationv1.SelfSubjectRulesReviewSpec{Namespace: namespace}}
	testenv.RequireNoError(t, user.Create(t.Context(), review))
	for _, rule := range review.Status.ResourceRules {
		rules = append(rules, fmt.Sprint(rule.Verbs, rule.Resources, rule.ResourceNames))
	}
	return rules
}

func TestAdmissionDeniesTamperingAndAllowsCleanup(t *testing.T) {
	t.Parallel()
	f := testenv.NewFixture(t)
	sandboxtest.ApplyWorkspace(f, "coder", sandboxtest.FormatSandbox(sandboxtest.IdleScript))
	sandboxtest.ApplyWorkspace(f, "other", sandboxtest.FormatSandbox(sandboxtest.IdleScript))
	name := sandboxtest.WaitForAgent(f, "coder").Pod
	for command, policy := range map[string]string{
		"exec NAME -- true":                     "",
		"label pod NAME team=parser":            "",
		"exec NAME -c sidecar -- /sidecar":      "sallyport-sidecar",
		"attach NAME -c sidecar":                "sallyport-sidecar",
		"debug NAME --image=any":                "sallyport-sidecar",
		"label pod NAME sallyport.dev/sandbox-": "sallyport-managed",
		"set image pod/NAME sidecar=any":        "sallyport-managed",
		"delete networkpolicy NAME":             "sallyport-network-policy",
		`run duplicate --image=any --overrides={"spec":{"serviceAccountName":"NAME"}}`: "sallyport-reserved",
	} {
		t.Run(command, func(t *testing.T) {
			args := append([]string{"--kubeconfig", testenv.KubeconfigPath(), "--cache-dir", t.TempDir(), "-n", f.Namespace}, strings.Fields(strings.ReplaceAll(command, "NAME", name))...)
			output, err := exec.CommandContext(t.Context(), testenv.ResolvePath("bin/kubectl"), args...).CombinedOutput()
			if policy == "" && err != nil || policy != "" && !strings.Contains(string(output), "ValidatingAdmissionPolicy '"+policy+"'") {
				t.Errorf("kubectl returned the error %v, expected a denial by the policy %q:\n%s", err, policy, output)
			}
		})
	}

	meta := f.ObjectMeta(name)
	f.RequireNoError(f.Delete(t.Context(), &v1alpha1.AgentWorkspace{ObjectMeta: f.ObjectMeta("coder")}))
	f.WaitForDeletion(&corev1.Pod{ObjectMeta: meta}, &corev1.ServiceAccount{ObjectMeta: meta}, &corev1.ConfigMap{ObjectMeta: meta},
		&networkingv1.NetworkPolicy{ObjectMeta: meta}, &rbacv1.Role{ObjectMeta: meta}, &rbacv1.RoleBinding{ObjectMeta: meta})

	sandboxtest.WaitForAgent(f, "other")
	f.RequireNoError(f.DeleteNamespace(t.Context(), f.Namespace))
	namespace := &corev1.Namespace{}
	namespace.Name = f.Namespace
	f.WaitForDeletion(namespace)
}

func TestAuthorNamesOnlyPullSecretsThatTheyMayRead(t *testing.T) {
	t.Parallel()
	f := testenv.NewFixture(t)
	f.MustApply(`
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: ada}, rules: [
  {apiGroups: [sallyport.dev], resources: [agentworkspaces], verbs: [create]},
  {apiGroups: [""], resources: [secrets], resourceNames: [readable], verbs: [get]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: ada}, subjects: [{kind: User, name: ada}],
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ada}}`)
	ada, err := f.ImpersonateUser("ada")
	f.RequireNoError(err)
	createWithPullSecret := func(secret string) error {
		workspace := &v1alpha1.AgentWorkspace{ObjectMeta: f.ObjectMeta("coder")}
		workspace.Spec.Sandbox = &v1alpha1.Sandbox{Image: "private", ImagePullSecrets: []v1alpha1.LocalRef{{Name: secret}}}
		return ada.Create(t.Context(), workspace, client.DryRunAll)
	}
	testenv.WaitUntil(t, func() error { return createWithPullSecret("readable") })
	if got := fmt.Sprint(createWithPullSecret("other-team")); !strings.Contains(got, "admission webhook") || !strings.Contains(got, "secrets/other-team") {
		t.Errorf("got %s, expected a denial by the webhook that names the Secret", got)
	}
}
