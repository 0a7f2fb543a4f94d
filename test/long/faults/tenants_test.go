package faults

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"sallyport.dev/sallyport/test/testenv"
)

func TestMemoryIsChargedOnlyForBytesThatAreHeld(t *testing.T) {
	f := newFixture(t, 1)
	t.Run("declared bodies", f.testDeclaredBodies)
	t.Run("streamed logs", f.testStreamedLogs)
	t.Run("waiting for memory", f.testWaitingForResultMemory)
}

// testDeclaredBodies has four workspaces declare the largest bodies and send 8 kB of each.
func (f *fixture) testDeclaredBodies(t *testing.T) {
	fifth, start := f.newTenant(t, "fifth"), []byte(strings.Repeat(" ", 8000))
	var senders []*tenant
	for index := range 4 {
		senders = append(senders, f.newTenant(t, fmt.Sprint("declaring-", index)))
	}
	for _, sender := range senders {
		for range 4 {
			_, err := sender.sendPartial(t.Context(), 4<<20, start)
			testenv.RequireNoError(t, err)
		}
		go func() { _ = sender.postPartial(t.Context(), maxBodyBytes, start, func() {}) }()
	}
	// The gateway does not signal that it has read the requests.
	time.Sleep(3 * time.Second)
	if err := fifth.callTool(t.Context(), "get", toolArguments{Payload: newJSONString(700 << 10)}); err != nil {
		t.Errorf("an MCP call of the fifth workspace: %.400v", err)
	}
	expectPostWithoutWaiting(t, fifth.egress, formatPaddedObject(8<<20, noTools))
}

// testStreamedLogs has a tool send 3 MB of logs and stay open, while writes that do the same finish.
func (f *fixture) testStreamedLogs(t *testing.T) {
	w := f.newTenant(t, "logging")
	for range 2 {
		go func() {
			_ = w.callTool(t.Context(), "get", toolArguments{LogBytes: 3_000_000, DurationMillis: 100_000})
		}()
	}
	time.Sleep(3 * time.Second)
	for _, arguments := range []toolArguments{{LogBytes: 3_000_000}, {ResultBytes: 15 << 20}} {
		if err := w.callTool(t.Context(), "put", arguments); err != nil {
			t.Errorf("the write %s: %.400v", arguments, err)
		}
	}
}

// testWaitingForResultMemory has the result of a write wait for memory for longer than its tool's timeout of 5 s.
func (f *fixture) testWaitingForResultMemory(t *testing.T) {
	const holdDuration = 8 * time.Second
	w, body := f.newTenant(t, "waiting"), formatCallBody("get", toolArguments{Job: "job-1", ResultBytes: 15 << 20})
	ctx, disconnect := context.WithCancel(t.Context())
	defer disconnect()
	unread, err := w.sendPartial(ctx, len(body), []byte(body))
	testenv.RequireNoError(t, err)
	_, err = unread.reader.Peek(1)
	testenv.RequireNoError(t, err)
	start := time.Now()
	time.AfterFunc(holdDuration, disconnect)
	if err := w.callTool(t.Context(), "put", toolArguments{ResultBytes: 15 << 20}); err != nil || time.Since(start) < holdDuration {
		t.Errorf("the write ended after %s with %.400v, expected a success after %s", time.Since(start), err, holdDuration)
	}
}
