package e2e

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/test/externalhost"
	"sallyport.dev/sallyport/test/sandboxtest"
	"sallyport.dev/sallyport/test/testenv"
)

const listToolsScript = `curl -sS "$SALLYPORT_MCP_URL" -H 'Content-Type: application/json' -H 'Accept: application/json, text/event-stream' \
  -d '{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}' -o /dev/null -w '%{http_code}'`

// startGitHost serves acme/parser on the outside host, and returns its URL and an egress field that allows it.
func startGitHost(t *testing.T) (host *externalhost.GitHost, url, egress string) {
	t.Helper()
	testenv.RequirePrerequisites(t, testenv.CheckDevNode)
	listener, err := testenv.ListenOutside(t.Context(), ":0")
	testenv.RequireNoError(t, err)
	host = externalhost.NewGitHost(t, "acme/parser")
	t.Cleanup(externalhost.ServeTLS(listener, host))
	port := listener.Addr().(*net.TCPAddr).Port
	return host, fmt.Sprintf("https://git.outside.test:%d/acme/parser.git", port),
		fmt.Sprintf(`egress: [{name: code, host: git.outside.test, port: %d, git: {repository: acme/parser, pushRefs: ["agent/*"]}}]`, port)
}

func TestJobClonesEditsPushesAndFinishes(t *testing.T) {
	t.Parallel()
	f := testenv.NewFixture(t)
	host, url, egress := startGitHost(t)
	script := `set -e; git clone -q ` + url + ` .; cp ~/.config/task/notes.md .; touch ~/.config/task/seen; sign >>notes.md
git add .; git -c user.name=agent -c user.email=agent@example.com commit -qm "Add notes"; git push -q origin HEAD:refs/heads/agent/notes`
	f.MustApply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: task}, data: {notes: "Notes by "}}`)
	sandboxtest.ApplyWorkspace(f, "job", egress, sandboxtest.FormatSandbox(script, "restartPolicy: Never", "runtimeClassName: second", "env: [{name: END, value: .}]",
		`files: [{path: /home/agent/.config/task/notes.md, configMapKeyRef: {name: task, key: notes}},
  {path: /usr/local/bin/sign, executable: true, content: "#!/bin/sh\necho $(whoami)$END"}]`))
	sandboxtest.ApplyWorkspace(f, "failing", sandboxtest.FormatSandbox("exit 7", "restartPolicy: Never", "ttlSecondsAfterFinished: 0"))

	if status := sandboxtest.WaitForReason(f, "job", "Succeeded").Status; status.Phase != v1alpha1.WorkspaceSucceeded || ptr.Deref(status.ExitCode, -1) != 0 {
		t.Errorf("the status is %+v, expected Succeeded and exit code 0", status)
	}
	if got := host.RunGit(t, "acme/parser", "show", "agent/notes:notes.md"); got != "Notes by agent." {
		t.Errorf("the pushed file contains %q", got)
	}
	failed := sandboxtest.WaitForReason(f, "failing", "Exited").Status
	if failed.Phase != v1alpha1.WorkspaceFailed || ptr.Deref(failed.ExitCode, -1) != 7 {
		t.Errorf("the status is %+v, expected Failed and exit code 7", failed)
	}
	testenv.WaitUntil(t, func() error {
		if pods := f.ListPods(); len(pods) != 1 {
			return fmt.Errorf("there are %d pods, expected only that of the job with no TTL", len(pods))
		}
		return nil
	})
}

func TestWorkspaceKeepsItsFilesAndItsTaint(t *testing.T) {
	t.Parallel()
	f := testenv.NewFixture(t)
	_, url, egress := startGitHost(t)
	spec := "inputs: Trusted, " + sandboxtest.FormatSandbox(sandboxtest.IdleScript, "storage: {size: 1Mi}")
	expectTaintAndRun := func(tainted bool, script string) testenv.Container {
		t.Helper()
		workspace := sandboxtest.WaitForReason(f, "coder", "Running")
		if metav1.HasAnnotation(workspace.ObjectMeta, v1alpha1.TaintedAnnotation) != tainted {
			t.Fatalf("expected tainted=%t, but the annotations are %v", tainted, workspace.Annotations)
		}
		f.RunScript(sandboxtest.GetAgentContainer(workspace), script)
		return sandboxtest.GetAgentContainer(workspace)
	}
	sandboxtest.ApplyWorkspace(f, "coder", spec)
	agent := expectTaintAndRun(false, "touch /tmp/scratch; ! git clone -q "+url+" .")

	// The new rule reaches the same pod, and the clone taints it.
	sandboxtest.ApplyWorkspace(f, "coder", spec, egress)
	expectTaintAndRun(false, "test -e /tmp/scratch; for try in {1..50}; do git clone -q "+url+" . && exit; sleep 0.1; done; false")

	sandboxtest.ApplyWorkspace(f, "coder", spec, "suspend: true")
	sandboxtest.WaitForReason(f, "coder", "Suspended")
	f.WaitForDeletion(&corev1.Pod{ObjectMeta: f.ObjectMeta(agent.Pod)})
	sandboxtest.ApplyWorkspace(f, "coder", spec)
	expectTaintAndRun(true, "git log; test ! -e /tmp/scratch")

	workspace := &v1alpha1.AgentWorkspace{ObjectMeta: f.ObjectMeta("coder")}
	f.RequireNoError(f.Delete(t.Context(), workspace))
	f.WaitForDeletion(workspace)
	sandboxtest.ApplyWorkspace(f, "coder", spec)
	expectTaintAndRun(true, "git log")
}

func TestWarmPodIsIsolatedAndUnauthorizedUntilItIsClaimed(t *testing.T) {
	t.Parallel()
	f, sink := testenv.NewFixture(t), sandboxtest.NewUDPSink(t)
	sandboxtest.ApplyWarmPool(f, "pool", 1, sandboxtest.FormatSandbox(sink.FormatSendCommand("warm")+"; "+sandboxtest.IdleScript))
	warm := testenv.Container{Namespace: f.Namespace, Pod: f.ListPods()[0].Name, Name: "agent"}
	if got := f.RunScript(warm, listToolsScript); got != "401" {
		t.Errorf("the gateway responded to an unclaimed pod with %s, expected 401", got)
	}

	sandboxtest.ApplyWorkspace(f, "coder", "templateRef: {name: pool}")
	if agent := sandboxtest.WaitForAgent(f, "coder"); agent != warm {
		t.Fatalf("the workspace has pod %s, expected the warm pod %s", agent.Pod, warm.Pod)
	}
	if got := f.RunScript(warm, sink.FormatSendCommand("warm")+" || true; "+listToolsScript); got != "200" {
		t.Errorf("the gateway responded to the claimed pod with %s, expected 200", got)
	}
	sandboxtest.WaitForWarmPool(f, "pool")
	if count := sink.CountDatagrams("warm"); count > 0 {
		t.Errorf("%d datagrams leaked", count)
	}
}

func TestReadyConditionReportsWhyAWorkspaceIsNotRunning(t *testing.T) {
	t.Parallel()
	f := testenv.NewFixture(t)
	cases := []struct{ name, spec, reason, text string }{
		{"image", `sandbox: {image: sallyport.local/absent, imagePullPolicy: Never}`, "ImageUnavailable", "sallyport.local/absent"},
		{"command", fmt.Sprintf(`sandbox: {image: %q, command: [absent]}`, sandboxtest.ToolboxImage), "CannotStart", `"absent"`},
		{"node", sandboxtest.FormatSandbox(sandboxtest.IdleScript, "nodeSelector: {pool: absent}"), "Unschedulable", "selector"},
		{"memory", sandboxtest.FormatSandbox("exec tail /dev/zero", "resources: {limits: {memory: 32Mi}}", "restartPolicy: Never"), "OutOfMemory", "32Mi"},
		{"deadline", sandboxtest.FormatSandbox(sandboxtest.IdleScript, "activeDeadlineSeconds: 1"), "DeadlineExceeded", "activeDeadlineSeconds"},
	}
	for _, c := range cases {
		sandboxtest.ApplyWorkspace(f, c.name, c.spec)
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			sandboxtest.WaitForReason(f.ForSubtest(t), c.name, c.reason, c.text)
		})
	}

	f.MustApply(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: no-pods}, spec: {hard: {pods: 0}}}`)
	sandboxtest.ApplyWorkspace(f, "quota", sandboxtest.FormatSandbox(sandboxtest.IdleScript))
	sandboxtest.WaitForReason(f, "quota", "Refused", "quota: no-pods")
	f.RequireNoError(f.Delete(t.Context(), &corev1.ResourceQuota{ObjectMeta: f.ObjectMeta("no-pods")}))
	sandboxtest.WaitForAgent(f, "quota")
}

func TestFirstExampleOfEachKindsPageWorks(t *testing.T) {
	t.Parallel()
	f := testenv.NewFixture(t)
	for _, kind := range []string{"agentworkspace", "workspacetemplate"} {
		page, err := os.ReadFile(testenv.ResolvePath("docs/kinds", kind+".md"))
		f.RequireNoError(err)
		_, example, _ := strings.Cut(string(page), "```yaml\n")
		example, _, _ = strings.Cut(example, "```")
		f.MustApply(example)
	}
	f.WaitForLog(sandboxtest.GetAgentContainer(sandboxtest.WaitForReason(f, "summarize", "Succeeded")), "Summarize the open issues.")
	sandboxtest.WaitForAgent(f, "review-1")
	sandboxtest.WaitForWarmPool(f, "reviewer")
}
