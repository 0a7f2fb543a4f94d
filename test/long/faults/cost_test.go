package faults

import (
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/test/harness"
	"sallyport.dev/sallyport/test/testenv"
)

const tagPattern = `^[\p{L}\p{Z}\p{N}_.:/=+\-@]{1,128}$`

// buildPatternServer returns a ToolServer and a grant of all its tools. The argument "job" of each has its own pattern.
func buildPatternServer(name string, toolCount int, buildPattern func(index int) string) string {
	var tools, names []string
	for index := range toolCount {
		names = append(names, fmt.Sprintf("%s_%d", name, index))
		tools = append(tools, fmt.Sprintf(`{name: %s, exposedName: fake_%[1]s, effect: Read, inputSchema: {type: object, title: %[1]s, properties: {job: {type: string, pattern: '%[2]s'}}}}`,
			names[index], buildPattern(index)))
	}
	return fmt.Sprintf(`
apiVersion: sallyport.dev/v1alpha1
kind: ToolServer
metadata: {name: %[1]s}
spec: {mcp: {serviceRef: {name: fake, port: 8080}, path: /mcp}, tools: [%s]}
---
apiVersion: sallyport.dev/v1alpha1
kind: ToolGrant
metadata: {name: %[1]s}
spec: {workspaces: {selector: {matchLabels: {team: fake}}}, serverRef: {name: %[1]s}, rules: [{name: all, tools: [%[3]s]}]}`,
		name, strings.Join(tools, ", "), strings.Join(names, ", "))
}

func TestCostlySchemasAndPoliciesStayUnderTheChartsMemoryLimits(t *testing.T) {
	f, ctx := newFixture(t, 1), t.Context()
	gateway := f.gateways[0]
	testenv.RequireNoError(t, gateway.RestartWithMemoryLimit(ctx, gatewayMemoryLimit))
	testenv.RequireNoError(t, f.Manager.RestartWithMemoryLimit(ctx, managerMemoryLimit))
	pod := f.createWorkspace(t, "tenant")
	requireRunning := func(t *testing.T) {
		t.Helper()
		t.Logf("manager: %s; gateway: %s", describePeakMemory(t, "manager", f.Manager), describePeakMemory(t, "gateway", gateway.Process))
	}
	// requireCompiled calls the first toolCount tools of a server with a value that its pattern rejects.
	requireCompiled := func(t *testing.T, server string, toolCount int) {
		t.Helper()
		for index := range toolCount {
			testenv.WaitUntil(t, func() error {
				err := checkCallSucceeds(ctx, pod, gateway, fmt.Sprintf("%s_%d", server, index), toolArguments{Job: "!"})
				if strings.Contains(fmt.Sprint(err), "needs it to match ^") {
					return nil
				}
				return fmt.Errorf("got %s, expected a mismatch with the pattern", fmt.Sprint(err))
			})
		}
	}

	t.Run("Unicode patterns", func(t *testing.T) {
		for name, buildPattern := range map[string]func(index int) string{
			"same1":    func(int) string { return tagPattern },
			"same2":    func(int) string { return tagPattern },
			"distinct": func(index int) string { return strings.Replace(tagPattern, "128", fmt.Sprint(128+index), 1) },
		} {
			testenv.WaitUntil(t, func() error { return f.ApplyYAML(ctx, f.namespace, buildPatternServer(name, 100, buildPattern)) })
			requireCompiled(t, name, 100)
		}
		requireRunning(t)
	})

	// Each pattern retains about 1 MiB, and is estimated at 2.6 MiB.
	buildLargePattern := func(index int) string { return fmt.Sprintf("^%d(?:abcdefghijklmnopqrst){1000}", index) }
	t.Run("costlier object", func(t *testing.T) {
		err := f.ApplyYAML(ctx, f.namespace, buildPatternServer("costly", 512, buildLargePattern))
		expectErrorContains(t, err, "inputSchema: Invalid value: compiling the object's schemas up to this one would take over 48 MiB")
	})
	t.Run("many objects", func(t *testing.T) {
		for index := range 40 {
			name := fmt.Sprint("large", index)
			testenv.WaitUntil(t, func() error { return f.ApplyYAML(ctx, f.namespace, buildPatternServer(name, 16, buildLargePattern)) })
			requireCompiled(t, name, 2)
		}
		requireRunning(t)
	})
	t.Run("restart", func(t *testing.T) {
		testenv.RequireNoError(t, f.Manager.RestartWithMemoryLimit(ctx, managerMemoryLimit))
		testenv.RequireNoError(t, gateway.RestartWithMemoryLimit(ctx, gatewayMemoryLimit))
		requireCompiled(t, "distinct", 100)
		testenv.WaitUntil(t, func() error {
			return f.ApplyYAML(ctx, f.namespace, buildPatternServer("later", 1, func(int) string { return tagPattern }))
		})
		requireRunning(t)
	})

	t.Run("stored invalid policies", func(t *testing.T) { f.testStoredInvalidPolicies(t, pod) })

	t.Run("amplifying policy", func(t *testing.T) {
		f.applyPolicy(t, fmt.Sprintf("rego: %q", `package sallyport
			import input.call.arguments as a
			deny contains "no" if { a.job == "job-yaml"; yaml.unmarshal(a.note).kind == "Secret" }
			deny contains "no" if { a.job == "job-range"; 0 in numbers.range(1, a.note) }
			deny contains "no" if { a.job == "job-concat"; concat(a.note.separator, a.note.items) == "" }
			deny contains "no" if { a.job == "job-units"; units.parse(a.note) > 100 }
			deny contains "no" if { a.job == "job-pairs"; count([[x, y] | some x in a.note; some y in a.note]) == 0 }`))
		text, items := strings.Repeat("x", 100_000), strings.Split(strings.Repeat("x", 5000), "")
		callWithNote := func(job string, note any) error {
			encoded, _ := json.Marshal(note) // It holds only strings and numbers.
			return checkCallSucceeds(ctx, pod, gateway, "get", toolArguments{Job: job, Payload: encoded})
		}
		testenv.WaitUntil(t, func() error {
			if err := callWithNote("job-units", "1Ki"); !strings.Contains(fmt.Sprint(err), "POLICY_DENIED") {
				return fmt.Errorf("got %s, expected the policy's denial", fmt.Sprint(err))
			}
			return nil
		})
		notesByJob := map[string]struct{ ordinary, costly any }{
			"job-yaml":   {"kind: Pod", "text: &t " + text + "\ncopies: [" + strings.Repeat("*t,", 5000) + "]"},
			"job-range":  {10, 1_000_000_000},
			"job-concat": {map[string]any{"separator": ",", "items": items}, map[string]any{"separator": text, "items": items}},
			"job-units":  {"5", "1e999999"},
			"job-pairs":  {items[:10], items},
		}
		for job, notes := range notesByJob {
			testenv.RequireNoError(t, callWithNote(job, notes.ordinary))
		}
		var calls sync.WaitGroup
		for job, notes := range notesByJob {
			for range 8 {
				calls.Go(func() { expectErrorContains(t, callWithNote(job, notes.costly), "POLICY_UNAVAILABLE") })
			}
		}
		calls.Wait()
		requireRunning(t)
	})
}

// testStoredInvalidPolicies stores policies that an earlier release admitted, by exempting their creation from the webhook.
func (f *fixture) testStoredInvalidPolicies(t *testing.T, pod *harness.PodClient) {
	ctx := t.Context()
	const readsData = `deny contains "no" if input.call.tool in data.blocked`
	expectErrorContains(t, f.ApplyYAML(ctx, "", formatPolicy("stored", fmt.Sprintf("rego: %q", baseRego+readsData))), "line 3: data.blocked")
	var configurations admissionv1.ValidatingWebhookConfigurationList
	testenv.RequireNoError(t, f.List(ctx, &configurations))
	for _, configuration := range configurations.Items {
		for index, webhook := range configuration.Webhooks {
			if webhook.Name == "agentpolicies.sallyport.dev" {
				configuration.Webhooks[index].MatchConditions = []admissionv1.MatchCondition{{Name: "updates", Expression: "request.operation != 'CREATE'"}}
				testenv.RequireNoError(t, f.Update(ctx, &configuration))
			}
		}
	}
	waitForCall := func(t *testing.T, expected string) {
		t.Helper()
		testenv.WaitUntil(t, func() error {
			if got := fmt.Sprint(checkCallSucceeds(ctx, pod, f.gateways[0], "get", toolArguments{Job: "job-1", Region: "production"})); !strings.Contains(got, expected) {
				return fmt.Errorf("got %s, expected %s", got, expected)
			}
			return nil
		})
	}
	for name, c := range map[string]struct{ rule, status, reason string }{
		"data":            {readsData, "denies every request that it applies to", "POLICY_UNAVAILABLE"},
		"unused constant": {"limit := 5", "in force, but invalid", "POLICY_DENIED"},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.WaitUntil(t, func() error {
				return f.ApplyYAML(ctx, "", formatPolicy("stored", fmt.Sprintf("rego: %q", baseRego+c.rule)))
			})
			policy := &v1alpha1.AgentPolicy{}
			testenv.WaitUntil(t, func() error {
				err := f.Get(ctx, client.ObjectKey{Name: "stored"}, policy)
				if status := fmt.Sprint(policy.Status.Conditions); err != nil || !strings.Contains(status, c.status) || !strings.Contains(status, "line 3") {
					return fmt.Errorf("got the conditions %s and the error %v", status, fmt.Sprint(err))
				}
				return nil
			})
			waitForCall(t, c.reason)
			policy.Labels = map[string]string{"reviewed": "no"}
			testenv.RequireNoError(t, f.Update(ctx, policy))
			fixed := strings.Replace(baseRego, "off limits", "fixed", 1)
			testenv.RequireNoError(t, f.ApplyYAML(ctx, "", formatPolicy("stored", fmt.Sprintf("rego: %q", fixed))))
			waitForCall(t, "fixed")
			testenv.RequireNoError(t, f.Delete(ctx, policy))
			waitForCall(t, "<nil>")
		})
	}
}
