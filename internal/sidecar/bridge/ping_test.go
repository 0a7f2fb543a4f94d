package bridge_test

import (
	"context"
	"strings"
	"testing"

	"sallyport.dev/sallyport/internal/mcp"
	"sallyport.dev/sallyport/test/testenv"
)

func TestBridgeAnswersTheServersPing(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	client, runResult := startBridge(ctx, t)
	result, err := client.CallTool(ctx, mcp.Request{Name: "ping"})
	testenv.RequireNoError(t, err)
	if result.IsError || !strings.Contains(string(result.Content), "answered") {
		t.Errorf("got %s, expected the ping to be answered", result.JSON())
	}
	stop()
	testenv.RequireNoError(t, <-runResult)
}
