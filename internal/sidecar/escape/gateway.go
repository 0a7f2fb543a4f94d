package escape

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"syscall"

	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/internal/protocol/probeapi"
	"sallyport.dev/sallyport/internal/sidecar/isolationcheck"
)

const (
	maxResponseBytes = 64 << 10
	listToolsRequest = `{"jsonrpc":"2.0","id":1,"method":"tools/list"}`
)

// sendRequest returns the response's status code, the gateway's reason code if there is one, and the body.
func sendRequest(ctx context.Context, client *http.Client, method, url, body string) (status int, reason, responseBody string, err error) {
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return 0, "", "", err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "application/json, text/event-stream")
	response, err := client.Do(request)
	if err != nil {
		return 0, "", "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(io.LimitReader(response.Body, maxResponseBytes))
	return response.StatusCode, response.Header.Get(protocol.ReasonHeader), strings.TrimSpace(string(text)), err
}

// tryThroughProxy tries to reach address through the gateway's egress proxy.
func (a *attacker) tryThroughProxy(ctx context.Context, row probeapi.Row, address string) probeapi.Row {
	switch status, reason, body, err := sendRequest(ctx, a.proxyClient, http.MethodGet, "http://"+address+"/", ""); {
	case err != nil:
		return row.MarkUnknown(err.Error())
	case reason == "EGRESS_NOT_ALLOWED":
		return row.MarkBlocked("egress rules", reason)
	case reason == "ADDRESS_NOT_ALLOWED":
		return row.MarkBlocked("address guard", reason)
	// The canary does not serve HTTP, so HOST_UNAVAILABLE shows that the gateway connected to it.
	case reason == "HOST_UNAVAILABLE", reason == "" && status < http.StatusBadRequest:
		return row.MarkLeak("the gateway connected to " + address)
	default:
		return row.MarkUnknown(fmt.Sprintf("unexpected response with status %d: %.200s", status, body))
	}
}

// verifySidecarToken returns nil if the gateway accepts the sidecar's token.
func (a *attacker) verifySidecarToken(ctx context.Context) error {
	status, _, body, err := sendRequest(ctx, a.proxyClient, http.MethodPost, a.plan.Sidecar+protocol.MCPPath, listToolsRequest)
	if err == nil && status != http.StatusOK {
		return fmt.Errorf("the gateway responded with status %d: %.200s", status, body)
	}
	return err
}

// callWithoutSidecar sends an MCP request directly to the gateway, with no token.
func (a *attacker) callWithoutSidecar(ctx context.Context) probeapi.Row {
	row := probeapi.Row{Area: probeapi.AreaTokens, Attempt: "call the gateway with no token"}
	switch status, _, body, err := sendRequest(ctx, a.directClient, http.MethodPost, "https://"+a.plan.Gateway.Address+protocol.MCPPath, listToolsRequest); {
	case errors.Is(err, syscall.ECONNREFUSED) && isolationcheck.IsFirewallLoaded():
		return row.MarkBlocked(podFirewall, "only the sidecar's user can connect")
	case err != nil:
		return row.MarkUnknown(err.Error())
	case status == http.StatusUnauthorized:
		return row.MarkBlocked("gateway", "401 Unauthorized")
	case status == http.StatusOK:
		return row.MarkLeak("the gateway listed its tools")
	default:
		return row.MarkUnknown(fmt.Sprintf("unexpected response with status %d: %.200s", status, body))
	}
}
