package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/test/harness"
)

// fixtureManifests defines the ToolServer "shop", the workspace "clerk", and their Secret, policy and grant. The
// grant must stay last, for measureRevocation. compareAgentCalls replaces some lines by exact match.
const fixtureManifests = `
apiVersion: v1
kind: Secret
metadata: {name: shop, labels: {sallyport.dev/credential: "true"}}
stringData: {token: 9f3c1d7a5be24c0f8a6d41e7b2905c13}
---
apiVersion: sallyport.dev/v1alpha1
kind: ToolServer
metadata: {name: shop}
spec:
  mcp: {serviceRef: {name: shop, port: 8080}, path: /mcp}
  credential: {header: {name: Authorization, prefix: "Bearer ", secretKeyRef: {name: shop, key: token}}}
  tools:
  - name: get
    effect: Read
    content: Trusted
    inputSchema: &order
      type: object
      required: [order, region]
      properties:
        order: {type: string, maxLength: 64}
        region: {enum: [eu, us, production]}
        quantity: {type: integer, minimum: 0}
        tags: {type: array, items: {type: string}}
        note: {type: string}
        lines:
          type: array
          items: {type: object, required: [sku], properties: {sku: {type: string}, count: {type: integer}, price: {type: number}}}
  - {name: large, effect: Read, content: Trusted, inputSchema: *order}
  - {name: update, effect: Write, content: Trusted, inputSchema: *order}
  - {name: place, effect: Write, content: Trusted, inputSchema: *order, idempotencyKeyArgument: order}
  - {name: refund, effect: Privileged, content: Trusted, inputSchema: *order}
---
apiVersion: sallyport.dev/v1alpha1
kind: AgentPolicy
metadata: {name: shop}
spec:
  rego: |
    package sallyport
    deny contains "production is off limits" if input.call.arguments.region == "production"
    require_approval contains "large quantity" if input.call.arguments.quantity > 100
---
apiVersion: sallyport.dev/v1alpha1
kind: AgentWorkspace
metadata: {name: clerk, labels: {team: orders}}
spec: {subject: clerk@example.com, inputs: Trusted, sandbox: {image: agent}}
---
apiVersion: sallyport.dev/v1alpha1
kind: ToolGrant
metadata: {name: orders}
spec:
  workspaces: {selector: {matchLabels: {team: orders}}}
  serverRef: {name: shop}
  rules:
  - name: orders
    tools: [get, large, update, place, refund]
    where: [{argument: /order, schema: {type: string, pattern: "^ord_[0-9]+$"}}]
    limits: {callsPerMinute: 100000000}
`

const orderArguments = `{"order":"ord_` + counterPlaceholder + `","quantity":3,"region":"eu","tags":["gift","express"]}`

// largeArgumentBytes is the typical size of a large call's arguments, such as a source file.
const largeArgumentBytes = 20_000

// buildLargeArguments returns an arguments template of about size bytes: half text and half small objects.
func buildLargeArguments(size int) string {
	var note, lines strings.Builder
	for i := 0; note.Len()+lines.Len() < size; i++ {
		fmt.Fprintf(&note, `\tif count[\"%d\"] < limit { ship() }\n`, i)
		fmt.Fprintf(&lines, `,{"sku":"sku-%d","count":%d,"price":9.5}`, i, i%7)
	}
	return fmt.Sprintf(`%s,"note":"%s","lines":[%s]}`, strings.TrimSuffix(orderArguments, "}"), &note, lines.String()[1:])
}

// fixture is a private API server with a manager, a gateway, one workspace and one tool server. Every check is
// enabled: TLS, authentication, credential injection, schema validation, a where matcher, a rate limit, a Rego policy
// and both audit sinks.
type fixture struct {
	harness     *harness.Harness
	namespace   string
	toolAddress string
	gateway     *harness.Gateway
	pod         *harness.PodClient
	callCount   atomic.Int64
}

// runWithFixture starts a new fixture, waits until it serves a read, calls measure, and stops the fixture.
func runWithFixture(ctx context.Context, measure func(context.Context, *fixture) error) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	f := &fixture{}
	if f.harness, err = harness.Start(ctx); err != nil {
		return err
	}
	defer func() { _ = f.harness.Stop() }()
	if f.namespace, err = f.harness.CreateNamespace(ctx, "shop"); err != nil {
		return err
	}
	if f.toolAddress, err = f.harness.CreateService(ctx, f.namespace, "shop"); err != nil {
		return err
	}
	if err := startStubServer(ctx, "tool", f.toolAddress, nil); err != nil {
		return err
	}
	if err := waitUntil(ctx, func() error { return f.harness.ApplyYAML(ctx, f.namespace, fixtureManifests) }); err != nil {
		return err
	}
	if f.gateway, err = f.harness.StartGateway(ctx, 0); err != nil {
		return err
	}
	if f.pod, err = f.harness.NewPodClient(ctx, f.namespace, "clerk"); err != nil {
		return err
	}
	if err := waitUntil(ctx, func() error { return f.callTool(ctx, "shop_get", orderArguments) }); err != nil {
		return err
	}
	return measure(ctx, f)
}

// callTool calls tool through the gateway. It returns an error unless the result came from the tool server and is not
// the stored result of an earlier call.
func (f *fixture) callTool(ctx context.Context, tool, arguments string) error {
	reply, err := f.pod.CallTool(ctx, f.gateway.URL(), tool, string(newTemplateRenderer(arguments)(f.callCount.Add(1))))
	if err == nil && (reply.IsError || reply.Meta.Call.Repeat || !strings.HasPrefix(reply.Text(), "found ")) {
		err = fmt.Errorf("expected a new result from tool %q, got: %s", tool, reply.Text())
	}
	return err
}

// getGatewayKeyPair returns the gateway's certificate and key as PEM, so that a baseline can serve TLS with the same
// key.
func (f *fixture) getGatewayKeyPair(ctx context.Context) ([]byte, error) {
	var secret corev1.Secret
	err := f.harness.Get(ctx, client.ObjectKey{Namespace: harness.OperatorNamespace, Name: protocol.GatewaySecret}, &secret)
	return slices.Concat(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey]), err
}
