package mcp

import (
	"strings"
	"testing"
)

// FuzzReadSmallEvents checks that no input yields an oversized event or hides the ping that follows it.
func FuzzReadSmallEvents(f *testing.F) {
	const ping = `{"jsonrpc":"2.0","id":1,"method":"ping"}`
	f.Add(": comment\r\nevent: message\r\ndata: {\r\ndata: }", 1)
	f.Add("data: x", 4*maxStandaloneEventBytes)
	f.Add("data: x\n", 4*maxStandaloneEventBytes)
	f.Add("x", maxStandaloneEventBytes)
	f.Fuzz(func(t *testing.T, prefix string, count int) {
		count = min(max(count, 1), 1+(1<<20)/(1+len(prefix)))
		var last string
		for data := range readSmallEvents(strings.NewReader(strings.Repeat(prefix, count) + "\n\ndata: " + ping + "\n\n")) {
			if last = string(data); len(data) > maxStandaloneEventBytes {
				t.Fatalf("an event has %d bytes", len(data))
			}
		}
		if strings.TrimSpace(last) != ping {
			t.Errorf("the last event is %.80q, expected the ping", last)
		}
	})
}
