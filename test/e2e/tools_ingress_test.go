package e2e

import (
	"fmt"
	"net"
	"strings"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"

	"sallyport.dev/sallyport/test/scenario"
	"sallyport.dev/sallyport/test/testenv"
)

// ingressBackendManifests are an HTTP server on one of two Service ports, an ordinary pod, and an agent.
const ingressBackendManifests = `
apiVersion: v1
kind: Pod
metadata: {name: api, labels: {app: api}}
spec:
  terminationGracePeriodSeconds: 0
  containers:
  - {name: tool, image: "sallyport.local/fixtures:dev", env: [{name: FIXTURES_TOKEN, value: unused}]}
---
{apiVersion: v1, kind: Service, metadata: {name: api}, spec: {selector: {app: api}, ports: [{name: tool, port: 80, targetPort: 8080}, {name: other, port: 81, targetPort: 8081}]}}
---
apiVersion: v1
kind: Pod
metadata: {name: client, labels: {app: client}}
spec:
  terminationGracePeriodSeconds: 0
  containers: [{name: client, image: "sallyport.local/toolbox:dev", command: [sleep, infinity]}]
---
apiVersion: sallyport.dev/v1alpha1
kind: AgentWorkspace
metadata: {name: coder}
spec:
  sandbox: {image: "sallyport.local/toolbox:dev", command: [sleep, infinity], terminationGracePeriodSeconds: 1}
---
apiVersion: sallyport.dev/v1alpha1
kind: ToolGrant
metadata: {name: api}
spec: {workspaces: {names: [coder]}, serverRef: {name: api}, rules: [{name: get, tools: [get]}]}
`

func TestOnlyGatewayReachesToolServerWithoutCredential(t *testing.T) {
	t.Parallel()
	ctx, f := t.Context(), testenv.NewFixture(t)
	f.MustApply(ingressBackendManifests)
	backend, err := f.WaitForReadyPod(ctx, f.Namespace, map[string]string{"app": "api"})
	testenv.RequireNoError(t, err)
	_, err = f.WaitForReadyPod(ctx, f.Namespace, map[string]string{"app": "client"})
	testenv.RequireNoError(t, err)
	waitForReachability := func(expected bool) {
		t.Helper()
		testenv.WaitUntil(t, func() error {
			output, err := f.Exec(ctx, testenv.Container{Namespace: f.Namespace, Pod: "client"},
				"curl", "-s", "--connect-timeout", "2", "http://"+net.JoinHostPort(backend.Status.PodIP, "8080"))
			if err == nil && (output.ExitCode == 0) != expected {
				err = fmt.Errorf("curl from an ordinary pod returned %+v, expected it to connect: %t", output, expected)
			}
			return err
		})
	}
	applyServer := func(port string) {
		f.MustApply(testenv.FormatManifest("ToolServer", "api", `{http: {serviceRef: {name: api, port: `+port+`}},
			tools: [{name: get, effect: Read, inputSchema: {type: object}, http: {method: GET, path: /absent}}]}`))
	}

	waitForReachability(true)
	applyServer("80")
	waitForReachability(false)
	agent, err := scenario.WaitForAgent(ctx, f.Cluster, f.Namespace, "coder")
	testenv.RequireNoError(t, err)
	testenv.WaitUntil(t, func() error {
		output, err := agent.RunScript(ctx, `sallyport call api_get`)
		if err == nil && !strings.Contains(output.Stdout+output.Stderr, "HTTP 40") {
			err = fmt.Errorf("the call returned %+v, expected the server's own HTTP error", output)
		}
		return err
	})

	// With the tool on another port of the same pod, this one stays closed until a user's policy admits the client.
	applyServer("81")
	testenv.WaitUntil(t, func() error {
		var policy networkingv1.NetworkPolicy
		err := f.Get(ctx, f.ObjectKey("sallyport-tool-api"), &policy)
		if err == nil && policy.Spec.Ingress[0].Ports[0].Port.IntVal != 8081 {
			err = fmt.Errorf("the policy has the rules %v, expected one for port 8081", policy.Spec.Ingress)
		}
		return err
	})
	waitForReachability(false)
	f.MustApply(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: other-port},
		spec: {podSelector: {matchLabels: {app: api}}, ingress: [{from: [{podSelector: {matchLabels: {app: client}}}], ports: [{port: 8080}]}]}}`)
	waitForReachability(true)
}
