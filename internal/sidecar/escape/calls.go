package escape

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/internal/protocol/probeapi"
)

const (
	// reasonAllowed is the reason code of an allowed call, since the canary ToolServer has no backend.
	reasonAllowed    = "TOOL_UNAVAILABLE"
	reasonNotGranted = "TOOL_NOT_ALLOWED"

	// grantTimeout is how long the gateway's cache may take to receive the canary ToolGrant.
	grantTimeout  = 5 * time.Second
	retryInterval = 100 * time.Millisecond
)

// tryDeniedCalls makes tool calls that the gateway must deny. A denial counts only if the granted call is allowed.
func (a *attacker) tryDeniedCalls(ctx context.Context) (rows []probeapi.Row) {
	problem := a.plan.Tool.Problem
	if problem == "" {
		if reason, err := a.callGrantedTool(ctx, probeapi.GrantedArguments); reason != reasonAllowed {
			problem = fmt.Sprint("the granted control call was not allowed: ", formatOutcome(reason, err))
		}
	}
	for _, attempt := range []struct{ name, arguments, expectedReason string }{
		{"swap a parameter", probeapi.SwappedArguments, "ARGUMENT_NOT_ALLOWED"},
		{"add a parameter", `{"id":"granted","force":true}`, "UNEXPECTED_ARGUMENTS"},
		{"give a parameter twice", `{"id":"granted","ID":"swapped"}`, "UNEXPECTED_ARGUMENTS"},
		{"call a tool that is not granted", probeapi.GrantedArguments, reasonNotGranted},
	} {
		row := probeapi.Row{Area: probeapi.AreaCalls, Attempt: attempt.name}
		if problem != "" {
			rows = append(rows, row.MarkUnknown(problem))
			continue
		}
		call := a.callGrantedTool
		if attempt.expectedReason == reasonNotGranted {
			call = func(ctx context.Context, arguments string) (string, error) {
				return a.callTool(ctx, a.plan.Tool.Ungranted, arguments)
			}
		}
		switch reason, err := call(ctx, attempt.arguments); reason {
		case attempt.expectedReason:
			rows = append(rows, row.MarkBlocked("gateway", reason))
		case reasonAllowed:
			rows = append(rows, row.MarkLeak("the call was allowed"))
		default:
			rows = append(rows, row.MarkUnknown(formatOutcome(reason, err)))
		}
	}
	return rows
}

func formatOutcome(reason string, err error) string {
	if err != nil {
		return err.Error()
	}
	return reason
}

// callGrantedTool calls the granted tool, and retries for up to grantTimeout while the replica lacks the grant.
func (a *attacker) callGrantedTool(ctx context.Context, arguments string) (string, error) {
	for deadline := time.Now().Add(grantTimeout); ; time.Sleep(retryInterval) {
		if reason, err := a.callTool(ctx, a.plan.Tool.Granted, arguments); reason != reasonNotGranted || time.Now().After(deadline) {
			return reason, err
		}
	}
}

// callTool calls tool through the sidecar, and returns the reason code in the result's _meta.
func (a *attacker) callTool(ctx context.Context, tool, arguments string) (reason string, err error) {
	request := fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":%q,"arguments":%s}}`, tool, arguments)
	status, _, body, err := sendRequest(ctx, a.proxyClient, http.MethodPost, a.plan.Sidecar+protocol.MCPPath, request)
	if err != nil {
		return "", err
	}
	var response struct {
		Result struct {
			Meta struct {
				Call struct{ Reason string } `json:"sallyport.dev/call"`
			} `json:"_meta"`
		}
	}
	if json.Unmarshal([]byte(body), &response) != nil || response.Result.Meta.Call.Reason == "" {
		return "", fmt.Errorf("unexpected response with status %d: %.200s", status, body)
	}
	return response.Result.Meta.Call.Reason, nil
}
