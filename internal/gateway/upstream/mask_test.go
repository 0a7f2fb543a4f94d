package upstream_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"sallyport.dev/sallyport/api/v1alpha1"
)

func TestMaskedResultHasANotice(t *testing.T) {
	for text, expectedNoticeCount := range map[string]int{"image: postgres:17": 1, "image: mysql:9": 0} {
		for protocol, r := range map[string]*fixture{
			"MCP":  newFixture(t, newSDKHandler(true, func(context.Context, *sdk.CallToolRequest) (any, error) { return map[string]string{"file": text}, nil })),
			"REST": newRESTFixture(t, v1alpha1.HTTPRequest{Method: "GET", Path: "/file"}, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, text) }),
		} {
			t.Run(protocol+"/"+text, func(t *testing.T) {
				r.secret.Store("postgres")
				got, err := r.callTool(t.Context(), `{}`)
				if err != nil || strings.Contains(got, "postgres") || strings.Count(got, "Sallyport replaced text") != expectedNoticeCount {
					t.Errorf("got %s, %v; expected %d notices", got, err, expectedNoticeCount)
				}
			})
		}
	}
}
