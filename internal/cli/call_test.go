package cli

import (
	"sync/atomic"
	"testing"

	"sallyport.dev/sallyport/internal/mcp"
	"sallyport.dev/sallyport/internal/protocol"
)

func newGatewayResult(phase, text string) mcp.Result {
	result := mcp.NewTextResult(text)
	result.Meta = map[string]any{protocol.CallMeta: map[string]string{"phase": phase, "callID": "c1"}}
	return result
}

func TestCallTakesArgumentsInEachFormExactly(t *testing.T) {
	toolServer := &fakeToolServer{handleCall: func(call mcp.Call) mcp.Result { return newGatewayResult("Succeeded", string(call.Arguments)) }}
	t.Setenv(protocol.MCPVariable, toolServer.startHTTP(t, ""))
	const object = `{"id":"a=b \"c\"","n":9007199254740993}`
	for form, args := range map[string][]string{
		"JSON":           {object},
		"standard input": {"-"},
		"file":           {"@" + writeTempFile(t, "a.json", "\uFEFF"+object+"\r\n")},
		"pairs":          {`id=a=b "c"`, "n:=9007199254740993"},
	} {
		t.Run(form, func(t *testing.T) {
			if got := runCLI(t, object, append([]string{"call", "echo"}, args...)...).expectOutput(t, 0); got.out != object+"\n" {
				t.Errorf("%q sent %s", args, got.out)
			}
		})
	}
	runCLI(t, "", "call", "echo", "-o", "json").expectOutput(t, 0, `"phase":"Succeeded"`, `"callID":"c1"`, `"text":"{}"`)
	for expected, args := range map[string][]string{
		"not valid JSON": {`{"id":`}, "duplicate": {"a=1", "a=2"}, "is not JSON": {`n:=1,"admin":true`}, "NAME=TEXT": {"id"}, "JSON object": {"-"},
	} {
		t.Run(expected, func(t *testing.T) {
			runCLI(t, "[]", append([]string{"call", "echo"}, args...)...).expectOutput(t, 2, expected)
		})
	}
}

func TestCallRetriesWhilePendingAndExitsByPhase(t *testing.T) {
	var calls atomic.Int32
	toolServer := &fakeToolServer{handleCall: func(call mcp.Call) mcp.Result {
		if call.Name == "denied" {
			return newGatewayResult("Denied", "TOOL_NOT_ALLOWED: no")
		}
		if calls.Add(1) < 3 {
			return newGatewayResult("PendingApproval", "APPROVAL_REQUIRED: wait")
		}
		return newGatewayResult("Succeeded", "done")
	}}
	t.Setenv(protocol.MCPVariable, toolServer.startHTTP(t, ""))
	runCLI(t, "", "call", "denied").expectOutput(t, 1, "TOOL_NOT_ALLOWED")
	runCLI(t, "", "call", "write", "--wait", "0").expectOutput(t, 3, "APPROVAL_REQUIRED")
	runCLI(t, "", "call", "write").expectOutput(t, 0, "done").expectNoOutput(t, "APPROVAL_REQUIRED")
}

func TestToolsListsAndShowsWhatTheSidecarOffers(t *testing.T) {
	t.Setenv(protocol.MCPVariable, "")
	runCLI(t, "", "tools").expectOutput(t, 2, "--workspace")
	toolServer := &fakeToolServer{tools: []mcp.Tool{{Name: "get", Description: "Gets.\x1b[2J\nMore.", ReadOnly: true, InputSchema: []byte(`{"type":"object"}`)}}}
	t.Setenv(protocol.MCPVariable, toolServer.startHTTP(t, ""))
	runCLI(t, "", "tools").expectOutput(t, 0, "get", "Read", "Gets.").expectNoOutput(t, "\x1b", "More.")
	runCLI(t, "", "tools", "get").expectOutput(t, 0, "More.", `"type": "object"`).expectNoOutput(t, "\x1b")
	runCLI(t, "", "tools", "-o", "json").expectOutput(t, 0, `"inputSchema":{"type":"object"}`)
	runCLI(t, "", "tools", "put").expectOutput(t, 2, "no tool")
}
