package long

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/internal/manager/certrotation"
	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/test/install"
	"sallyport.dev/sallyport/test/scenario"
	"sallyport.dev/sallyport/test/testenv"
)

// rotationOverlap is longer than the kubelet may take to update a mounted ConfigMap.
const rotationOverlap = 95 * time.Second

const unlimitedGrant = `{apiVersion: sallyport.dev/v1alpha1, kind: ToolGrant, metadata: {name: unlimited}, spec: {
  workspaces: {names: [coder]}, serverRef: {name: fixtures}, rules: [{name: all, tools: [test_fixture.delete]}]}}`

func TestUpgradeAndRotationUnderLoadFailNoCall(t *testing.T) {
	release := install.SnapshotRelease(t)
	f, ctx := testenv.NewFixture(t), t.Context()
	example := scenario.MustDeploy(f)
	testenv.RequireNoError(t, example.ApplyManifests(ctx, unlimitedGrant))
	stop := startSteadyLoad(t, example.Agent)

	getWebhookCABundle := func() string {
		var configuration admissionv1.ValidatingWebhookConfiguration
		testenv.RequireNoError(t, f.Get(ctx, client.ObjectKey{Name: protocol.WebhookConfiguration}, &configuration))
		return string(configuration.Webhooks[0].ClientConfig.CABundle)
	}
	getEgressCA := func() string {
		var secret corev1.Secret
		testenv.RequireNoError(t, f.Get(ctx, client.ObjectKey{Namespace: scenario.OperatorNamespace, Name: protocol.GatewaySecret}, &secret))
		return string(secret.Data[protocol.EgressCAFile])
	}
	isTrustedByAgent := func(ca string) bool {
		output, err := example.Agent.RunScript(ctx, "cat "+protocol.TrustBundle)
		testenv.RequireNoError(t, err)
		if output.ExitCode != 0 {
			t.Fatalf("the agent cannot read its trust bundle: %s", output.Stderr)
		}
		return strings.Contains(output.Stdout, ca)
	}
	oldEgressCA := getEgressCA()
	if !isTrustedByAgent(oldEgressCA) {
		t.Fatal("the agent does not trust the egress CA before the rotation")
	}
	oldCA, rotation := getWebhookCABundle(), time.After(2*rotationOverlap)
	install.RunTool(t, "kubectl", "annotate", "secret", certrotation.ManagerSecret, "-n", scenario.OperatorNamespace, fmt.Sprint(certrotation.RotateAnnotation, "=", rotationOverlap))

	// The patched CRD simulates that of an older release, which the upgrade must replace.
	const crd = "customresourcedefinition/toolgrants.sallyport.dev"
	install.RunTool(t, "kubectl", "patch", crd, "--type=merge", "-p", `{"spec":{"names":{"categories":["outdated"]}}}`)
	release.Upgrade(t, "--set-string=podAnnotations.upgrade=first")
	if got := string(install.RunTool(t, "kubectl", "get", crd, "-o=jsonpath={.spec.names.categories}")); strings.Contains(got, "outdated") {
		t.Errorf("the upgrade did not update the CRD: %s", got)
	}
	<-rotation
	testenv.WaitUntil(t, func() error {
		if strings.Contains(getWebhookCABundle(), oldCA) {
			return errors.New("the old CA is still trusted")
		}
		return nil
	})
	if newEgressCA := getEgressCA(); newEgressCA == oldEgressCA {
		t.Error("the gateway still signs with the old egress CA")
	} else if !isTrustedByAgent(newEgressCA) {
		t.Error("the agent does not trust the new egress CA")
	}
	kubeletLag, cancel := context.WithTimeout(ctx, rotationOverlap)
	defer cancel()
	testenv.RequireNoError(t, testenv.PollUntil(kubeletLag, func() error {
		if isTrustedByAgent(oldEgressCA) {
			return errors.New("the agent still trusts the old egress CA")
		}
		return nil
	}))
	// This upgrade closes the connections that were established under the old CA.
	release.Upgrade(t)
	stop()
}

// startSteadyLoad sends requests as an agent that never retries, until stop is called. A failed request fails the
// test.
func startSteadyLoad(t *testing.T, agent *scenario.Agent) (stop func()) {
	ctx := context.WithoutCancel(t.Context())
	const readsInBatch = 50
	checkOutput := func(expected string, expectedCount int, script string) error {
		output, err := agent.RunScript(ctx, script)
		if err == nil && strings.Count(output.Stdout, expected) != expectedCount {
			others := slices.DeleteFunc(strings.Split(output.Stdout, "\n"), func(line string) bool { return line == "" || strings.Contains(line, expected) })
			err = fmt.Errorf("%q %s", others, output.Stderr)
		}
		return err
	}
	stopped := make(chan struct{})
	var agents sync.WaitGroup
	for name, round := range map[string]func() error{
		fmt.Sprint("batches of ", readsInBatch, " reads"): func() error {
			return checkOutput(`"reason":"COMPLETED"`, readsInBatch, fmt.Sprintf(`curl -sS --rate 50/s -w '\n' "$SALLYPORT_MCP_URL?[1-%d]" `+
				`--json '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":%q,"arguments":{"limit":1}}}'`, readsInBatch, scenario.ListTool))
		},
		// A dry run takes the same path as a write: through the API server, the webhooks and the executor.
		"invocations": func() error {
			reply, err := agent.CallTool(ctx, scenario.DeleteTool, fmt.Sprintf(`{"fixture_id":"fx_2048","expected_revision":17,"reason":%q}`, rand.Text()))
			return cmp.Or(err, reply.Decode(new(any)))
		},
		// The gateway sends the denial over TLS, so it arrives only while the agent trusts the egress CA.
		"proxied requests": func() error { return checkOutput("EGRESS_NOT_ALLOWED", 1, "curl -sS https://denied.outside.test/") },
	} {
		agents.Go(func() {
			for rounds := 1; ; rounds++ {
				if err := round(); err != nil {
					t.Errorf("%s, at %s: %v", name, time.Now().Format(time.TimeOnly), err)
				}
				select {
				case <-stopped:
					t.Logf("%d %s", rounds, name)
					return
				case <-time.After(200 * time.Millisecond):
				}
			}
		})
	}
	stop = sync.OnceFunc(func() { close(stopped); agents.Wait() })
	t.Cleanup(stop)
	return stop
}
