package long

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	collector "go.opentelemetry.io/proto/otlp/collector/logs/v1"
	"google.golang.org/protobuf/proto"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/internal/audit"
	"sallyport.dev/sallyport/test/clitest"
	"sallyport.dev/sallyport/test/externalhost"
	"sallyport.dev/sallyport/test/harness"
	"sallyport.dev/sallyport/test/scenario"
	"sallyport.dev/sallyport/test/testenv"
)

const minRecordCount = 100_000

// verifyAuditLog runs `sallyport audit verify` until it returns a report, and fails the test if the log is invalid.
func verifyAuditLog(t *testing.T, user clitest.User, flags ...string) (report audit.Report) {
	t.Helper()
	testenv.WaitUntil(t, func() error {
		result := user.Run(t.Context(), "", append([]string{"audit", "verify", "-o", "json"}, flags...)...)
		if result.ExitCode == 1 {
			t.Fatalf("the audit log is invalid: %.3000s", result.Stdout)
		}
		if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil {
			return errors.New(result.Stderr)
		}
		return nil
	})
	return report
}

// summarizeChains returns the number of records in report, and the --anchor flags for the head of each chain.
func summarizeChains(report audit.Report) (recordCount uint64, flags []string) {
	for _, chain := range report.Chains {
		recordCount, flags = recordCount+chain.Records, append(flags, "--anchor", chain.Head)
	}
	return recordCount, flags
}

// upgradeRelease sets chart values until the test ends, which replaces every replica.
func upgradeRelease(t *testing.T, values ...string) {
	t.Helper()
	runHelm := func(args ...string) error {
		args = append(args, "-n", scenario.OperatorNamespace, "--kubeconfig", testenv.KubeconfigPath(), "--wait")
		if output, err := exec.Command(testenv.ResolvePath("bin/helm"), args...).CombinedOutput(); err != nil {
			return fmt.Errorf("helm %s: %w: %s", args[0], err, output)
		}
		return nil
	}
	t.Cleanup(func() { testenv.RequireNoError(t, runHelm("rollback", "sallyport")) })
	testenv.RequireNoError(t, runHelm("upgrade", "sallyport", testenv.ResolvePath("charts/sallyport"), "--reset-then-reuse-values", "--set-string", strings.Join(values, ",")))
}

// fakeReceiver is an OTLP collector, a webhook receiver and a Slack endpoint. It stores the bodies of authenticated
// requests, by path.
type fakeReceiver struct {
	mu     sync.Mutex
	byPath map[string]string
	secret string
}

func (f *fakeReceiver) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	verifier, _ := standardwebhooks.NewWebhook(f.secret)
	var logs collector.ExportLogsServiceRequest
	switch {
	case r.URL.Path == "/webhook" && verifier.Verify(body, r.Header) != nil,
		r.URL.Path == "/v1/logs" && (r.Header.Get("Api-Key") != "open" || proto.Unmarshal(body, &logs) != nil):
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.byPath[r.URL.Path] += string(body)
}

func (f *fakeReceiver) waitForBody(t *testing.T, path, text string) {
	t.Helper()
	testenv.WaitUntil(t, func() error {
		f.mu.Lock()
		defer f.mu.Unlock()
		if !strings.Contains(f.byPath[path], text) {
			return fmt.Errorf("%s has not received %s; it received %.500q", path, text, f.byPath[path])
		}
		return nil
	})
}

func TestRecordsSurviveTheLossAndTheUpgradeOfEveryReplica(t *testing.T) {
	testenv.RequirePrerequisites(t, testenv.CheckDevNode)
	ctx, f := t.Context(), testenv.NewFixture(t)
	example := scenario.MustDeploy(f)
	auditor := clitest.NewAdmin(f.Namespace)
	testenv.RequireNoError(t, example.RunApprovedDeletion(ctx))
	before, _ := summarizeChains(verifyAuditLog(t, auditor))

	// Each denied call leaves a Proposal and a Decision record.
	output, err := example.Agent.RunScript(ctx, `curl -sS -Z --parallel-max 8 "$SALLYPORT_MCP_URL?[1-$1]" -H 'Content-Type: application/json' -H 'Accept: application/json, text/event-stream' \
  -d '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"unknown"}}' >/dev/null`, fmt.Sprint(minRecordCount/2))
	testenv.RequireNoError(t, err)
	recordCount, anchorFlags := summarizeChains(verifyAuditLog(t, auditor))
	if recordCount < before+minRecordCount {
		t.Fatalf("the calls added only %d records: %s", recordCount-before, output.Stderr)
	}

	pods, err := scenario.NewGatewayWorkload().ListPods(ctx, f.Cluster)
	testenv.RequireNoError(t, err)
	for _, pod := range pods {
		testenv.RequireNoError(t, f.Delete(ctx, &pod, client.GracePeriodSeconds(1)))
	}

	listener, err := testenv.ListenOutside(ctx, ":0")
	testenv.RequireNoError(t, err)
	receiver := &fakeReceiver{byPath: map[string]string{}, secret: "whsec_" + base64.StdEncoding.EncodeToString(bytes.Repeat([]byte("k"), 32))}
	t.Cleanup(externalhost.Serve(listener, receiver))
	address := "http://" + listener.Addr().String()
	for name, data := range map[string]string{
		"test-webhook": fmt.Sprintf("{url: %q, signingKey: %q}", address+"/webhook", receiver.secret),
		"test-slack":   fmt.Sprintf("{url: %q}", address+"/slack"), "test-otlp": "{headers: api-key=open}",
	} {
		f.Cluster.MustApply(t, scenario.OperatorNamespace, fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: %s}, stringData: %s}", name, data))
		t.Cleanup(func() {
			testenv.RequireNoError(t, f.Clientset.CoreV1().Secrets(scenario.OperatorNamespace).Delete(context.Background(), name, metav1.DeleteOptions{}))
		})
	}
	upgradeRelease(t, "notifications.webhookSecret=test-webhook", "notifications.slackSecret=test-slack",
		"gateway.audit.otlp.logsEndpoint="+address+"/v1/logs", "gateway.audit.otlp.headersSecret=test-otlp")

	waitForReply := example.Agent.StartCall(ctx, scenario.DeleteTool, scenario.FormatDeletion("fx_2060", 1, "after-the-upgrade"))
	call, err := scenario.WaitForPendingInvocation(ctx, f.Cluster, f.Namespace, "fx_2060")
	testenv.RequireNoError(t, err)
	receiver.waitForBody(t, "/webhook", call.Status.Digest)
	receiver.waitForBody(t, "/slack", "sallyport approve -n "+f.Namespace+" "+call.Name)
	_, err = scenario.ApproveWithCLI(ctx, scenario.Approver, call)
	reply, callErr := waitForReply()
	testenv.RequireNoError(t, errors.Join(err, callErr, reply.Decode(new(any))))
	receiver.waitForBody(t, "/v1/logs", `"approver":"`+scenario.Approver)

	report := verifyAuditLog(t, auditor, anchorFlags...)
	after, _ := summarizeChains(report)
	if after <= recordCount || len(report.Chains) > len(pods) {
		t.Errorf("%d records became %d, in %d chains", recordCount, after, len(report.Chains))
	}
	t.Logf("%d records in %d chains, with %d anchors", after, len(report.Chains), report.Anchors)
}

// In the harness the replicas are local processes, so they can be sent SIGKILL while they handle requests.
func TestRecordsSurviveSIGKILLUnderLoad(t *testing.T) {
	testenv.RequirePrerequisites(t, testenv.CheckAPIServerBinaries)
	ctx := t.Context()
	h, err := harness.Start(ctx)
	testenv.RequireNoError(t, err)
	defer func() { testenv.RequireNoError(t, h.Stop()) }()
	namespace, err := h.CreateNamespace(ctx, "kill")
	testenv.RequireNoError(t, err)
	testenv.WaitUntil(t, func() error {
		return h.ApplyYAML(ctx, namespace, "{apiVersion: sallyport.dev/v1alpha1, kind: AgentWorkspace, metadata: {name: busy}, spec: {sandbox: {image: agent}}}")
	})
	pod, err := h.NewPodClient(ctx, namespace, "busy")
	testenv.RequireNoError(t, err)

	var flags []string
	for ordinal := range 2 {
		replica, err := h.StartGateway(ctx, ordinal)
		testenv.RequireNoError(t, err)
		flags = append(flags, "-f", replica.AuditDir)
		for range 3 {
			for _, id := range killUnderLoad(t, replica, pod, minRecordCount/11) {
				flags = append(flags, "--anchor", id)
			}
			testenv.RequireNoError(t, replica.Start(ctx))
		}
	}
	report := verifyAuditLog(t, nil, flags...)
	recordCount, _ := summarizeChains(report)
	if recordCount < minRecordCount || len(report.Chains) != 2 {
		t.Errorf("%d records in %d chains", recordCount, len(report.Chains))
	}
	t.Logf("%d records, with %d anchors", recordCount, report.Anchors)
}

// killUnderLoad kills replica once it has responded to callCount calls, and returns the last audit ID that each client
// received.
func killUnderLoad(t *testing.T, replica *harness.Gateway, pod *harness.PodClient, callCount int64) []string {
	ids := make([]string, 8)
	var responseCount atomic.Int64
	var clients sync.WaitGroup
	testenv.WaitUntil(t, func() error { _, err := pod.CallTool(t.Context(), replica.URL(), "unknown", "{}"); return err })
	for i := range ids {
		clients.Go(func() {
			for {
				reply, err := pod.CallTool(t.Context(), replica.URL(), "unknown", "{}")
				if err != nil {
					return
				}
				if ids[i] = reply.Meta.Call.AuditID; responseCount.Add(1) == callCount {
					replica.Kill()
				}
			}
		})
	}
	clients.Wait()
	if responseCount.Load() < callCount {
		t.Fatalf("the clients failed after only %d calls", responseCount.Load())
	}
	return ids
}
