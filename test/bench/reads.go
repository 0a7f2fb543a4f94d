package main

import (
	"bytes"
	"context"
	"errors"
)

// toolResultMarker occurs in every result of the stub tool server, and in no denial.
const toolResultMarker = `"text":"found `

// buildToolCall returns the template of an MCP tools/call request.
func buildToolCall(tool, arguments string) string {
	return `{"jsonrpc":"2.0","id":` + counterPlaceholder + `,"method":"tools/call","params":{"name":"` + tool + `","arguments":` + arguments + `}}`
}

// newToolCallLoad returns a load generator that calls tool at url with the credentials of the workspace's pod.
func (f *fixture) newToolCallLoad(url, tool, arguments string) *loadGenerator {
	return &loadGenerator{client: f.pod.HTTP, url: url, header: f.pod.NewHeader(), renderBody: newTemplateRenderer(buildToolCall(tool, arguments)), expectedText: toolResultMarker}
}

// measureReads measures allowed reads through the gateway against a plain reverse proxy.
func measureReads(ctx context.Context, b *bench) error {
	return runWithFixture(ctx, func(ctx context.Context, f *fixture) error {
		certificate, err := f.getGatewayKeyPair(ctx)
		if err != nil {
			return err
		}
		proxy := f.gateway.Host + ":8500"
		if err := startStubServer(ctx, "proxy", proxy, certificate, "http://"+f.toolAddress); err != nil {
			return err
		}
		compareWithProxy := func(name, tool string) error {
			product, baseline := f.newToolCallLoad(f.gateway.URL(), tool, orderArguments), f.newToolCallLoad("https://"+proxy+"/mcp", tool, orderArguments)
			return b.compareRow(Row{Name: name, Unit: "calls/s", Baseline: "a plain Go reverse proxy"},
				product.measureRate(ctx, b.duration), baseline.measureRate(ctx, b.duration))
		}
		measureReadOfSize := func(size int) func() (float64, error) {
			reads := f.newToolCallLoad(f.gateway.URL(), "shop_get", buildLargeArguments(size))
			return measureMedianLatency(15, func() error { return reads.sendRequest(ctx, new(bytes.Buffer)) })
		}
		return errors.Join(
			compareWithProxy("mcp-read", "shop_get"),
			b.compareRow(Row{Name: "mcp-read-cpu", Unit: "µs"}, f.newToolCallLoad(f.gateway.URL(), "shop_get", orderArguments).measureCPUPerRequest(ctx, b.duration/2, f.gateway.PID()), nil),
			compareWithProxy("mcp-read-large", "shop_large"),
			b.compareRow(Row{Name: "mcp-read-200kb", Unit: "ms", Baseline: "the same with 20 kB"}, measureReadOfSize(10*largeArgumentBytes), measureReadOfSize(largeArgumentBytes)))
	})
}
