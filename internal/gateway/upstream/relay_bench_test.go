package upstream_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"sallyport.dev/sallyport/internal/mcp"
)

// BenchmarkRelay compares the MCP overhead of a read with a plain reverse proxy, for a tool that returns immediately.
func BenchmarkRelay(b *testing.B) {
	for _, size := range []int{100, 1 << 20} {
		const row = `{"id":"fx_2048","name":"The quick brown fox jumps over the lazy dog"},`
		result := mcp.NewTextResult(strings.Repeat(row, size/len(row)))
		r := newFixture(b, fakeToolServer(func(mcp.Call) mcp.Result { return result }))
		target, _ := url.Parse(r.url)
		proxy := httputil.NewSingleHostReverseProxy(target)
		proxy.Transport = &http.Transport{MaxIdleConnsPerHost: 64}
		relay := fakeToolServer(func(call mcp.Call) mcp.Result {
			result, err := r.client.CallTool(b.Context(), r.server, newCall(string(call.Arguments)))
			if err != nil {
				b.Error(err)
			}
			return result
		})
		b.Run(fmt.Sprint(size, "/proxy"), func(b *testing.B) { runLoad(b, proxy) })
		b.Run(fmt.Sprint(size, "/relay"), func(b *testing.B) { runLoad(b, relay) })
	}
}

func runLoad(b *testing.B, handler http.Handler) {
	relayServer := httptest.NewTLSServer(handler)
	defer relayServer.Close()
	client := relayServer.Client()
	client.Transport.(*http.Transport).MaxIdleConnsPerHost = 64
	b.ReportAllocs()
	b.SetParallelism(8)
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			response, err := client.Post(relayServer.URL, "application/json", strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"run","arguments":{"a":1}}}`))
			if err != nil {
				b.Error(err)
				return
			}
			_, _ = io.Copy(io.Discard, response.Body)
			response.Body.Close()
		}
	})
}
