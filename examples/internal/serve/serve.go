// Package serve serves an example's MCP server over HTTP, and requires a bearer token.
package serve

import (
	"context"
	"crypto/subtle"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// ReadToken reads the bearer token from an environment variable.
func ReadToken(variable string) (string, error) {
	token := strings.TrimSpace(os.Getenv(variable))
	if token == "" {
		return "", fmt.Errorf("set %s to the bearer token that callers must send", variable)
	}
	return token, nil
}

// NewHandler returns a handler that serves streamable HTTP at /mcp to callers that have the token.
func NewHandler(server *mcp.Server, token string) http.Handler {
	options := &mcp.StreamableHTTPOptions{Stateless: true, JSONResponse: true}
	tools := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, options)
	expected := []byte("Bearer " + token)
	mux := http.NewServeMux()
	mux.HandleFunc("/mcp", func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), expected) != 1 {
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "the bearer token is missing or wrong", http.StatusUnauthorized)
			return
		}
		tools.ServeHTTP(w, r)
	})
	return mux
}

// ListenUntilSignal serves until SIGINT or SIGTERM, and then drains in-flight requests.
func ListenUntilSignal(address string, handler http.Handler) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	server := &http.Server{Addr: address, Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		return server.Shutdown(ctx)
	}
}
