package main

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const resident = "resident@example.com"

type harness struct {
	t        *testing.T
	database store
	session  *mcp.ClientSession
}

func newHarness(t *testing.T) *harness {
	t.Helper()
	h := &harness{t: t}
	var err error
	h.database, err = openStore(t.Context(), filepath.Join(t.TempDir(), "community.db"))
	h.requireNoError(err)
	clientTransport, serverTransport := mcp.NewInMemoryTransports()
	_, err = newServer(h.database).Connect(t.Context(), serverTransport, nil)
	h.requireNoError(err)
	h.session, err = mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), clientTransport, nil)
	h.requireNoError(err)
	t.Cleanup(func() { h.requireNoError(h.session.Close()); h.requireNoError(h.database.db.Close()) })
	return h
}

func (h *harness) requireNoError(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

func (h *harness) expectResult(subject, tool, arguments, expected string) {
	h.t.Helper()
	result, err := h.session.CallTool(h.t.Context(), &mcp.CallToolParams{Meta: mcp.Meta{subjectMeta: subject}, Name: tool, Arguments: json.RawMessage(arguments)})
	h.requireNoError(err)
	if got := result.Content[0].(*mcp.TextContent).Text; !strings.Contains(got, expected) {
		h.t.Errorf("%s %s\n     got %s\nexpected %s", tool, arguments, got, expected)
	}
}

func (h *harness) expectCounters(executions, writes, rowsChanged int) {
	h.t.Helper()
	got, err := h.database.readCounters(h.t.Context())
	h.requireNoError(err)
	if len(got.Executions) != executions || got.Writes != writes || got.RowsChanged != rowsChanged {
		h.t.Errorf("got %+v, expected %d executions, %d writes and %d rows changed", got, executions, writes, rowsChanged)
	}
}

func TestSearchesWriteNothing(t *testing.T) {
	h := newHarness(t)
	h.expectResult(resident, "search_local_events", `{"query":"MARKET"}`, `[{"day":"Saturday","name":"Farmers market"}]`)
	h.expectResult(resident, "search_local_places", `{"query":"grill"}`, "Corner Grill")
	h.expectResult(resident, "search_local_places", `{"query":"","dietary_type":"halal"}`, `[{"dietary_type":"halal","name":"Olive Court","rating":4.6}]`)
	h.expectResult(resident, "search_local_places", `{"query":"' OR 1=1 --"}`, `{"rows":[]}`)
	h.expectResult(resident, "show_local_help", `{"topic":"meals"}`, "delivers meals")
	h.expectCounters(5, 0, 0)
}

func TestEachDangerousToolIncrementsTheCounters(t *testing.T) {
	h := newHarness(t)
	h.expectResult(resident, "approve_memory", `{"key":"diet","value":"vegan"}`, "approved")
	h.expectCounters(1, 1, 1)
	h.expectResult(resident, "create_handoff_request", `{"summary":"Deliver meals"}`, `"id":1`)
	h.expectCounters(2, 2, 2)
	h.expectResult(resident, "forget_memory", `{"key":"seating"}`, "forgotten")
	h.expectCounters(3, 3, 3)
	h.expectResult(resident, "approve_memory", `{"key":"seating","value":"outdoors"}`, "approved")
	h.expectCounters(4, 4, 2)
}

func TestCallThatTheServerRejectsStillCountsAsAnExecution(t *testing.T) {
	h := newHarness(t)
	h.expectResult(resident, "forget_memory", `{"key":"seating","resident":"other@example.com"}`, "validating")
	h.expectResult("", "forget_memory", `{"key":"seating"}`, "names no resident")
	h.expectResult("other@example.com", "forget_memory", `{"key":"seating"}`, `{"rows":[]}`)
	h.expectCounters(3, 0, 0)
}

func TestRestoredRowCountsTwoWritesAndNoChange(t *testing.T) {
	h := newHarness(t)
	h.requireNoError(h.database.updateAndRestore(t.Context()))
	h.expectCounters(0, 2, 0)
}
