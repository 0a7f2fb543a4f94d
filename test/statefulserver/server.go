// Package statefulserver is an MCP server, built on the official SDK, that keeps state in each session. As
// Playwright's server does, it pings a session from its first call on, and closes it when a ping fails.
package statefulserver

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	pingInterval = 500 * time.Millisecond
	pingTimeout  = 30 * time.Second
)

// Tools is the ToolServer's spec.tools. Each tool responds with "call N of session M".
const Tools = `[{name: read, effect: Read, content: Trusted, inputSchema: &any {type: object}},
  {name: write, effect: Write, content: Trusted, inputSchema: *any},
  {name: remove, effect: Irreversible, content: Trusted, inputSchema: *any}]`

// Server serves streamable HTTP.
type Server struct {
	http.Handler
	tools *mcp.Server

	mu sync.Mutex
	// sessions are those that have had a call, oldest first.
	sessions   []*mcp.ServerSession
	callCounts map[*mcp.ServerSession]int
}

// New returns a server with no sessions.
func New() *Server {
	s := &Server{callCounts: map[*mcp.ServerSession]int{}}
	s.tools = mcp.NewServer(&mcp.Implementation{Name: "stateful"}, &mcp.ServerOptions{SupportedProtocolVersions: []string{"2025-11-25"}})
	for _, name := range []string{"read", "write", "remove"} {
		s.tools.AddTool(&mcp.Tool{Name: name, InputSchema: json.RawMessage(`{"type":"object"}`)}, s.serveCall)
	}
	s.Handler = mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return s.tools }, &mcp.StreamableHTTPOptions{DisableLocalhostProtection: true})
	return s
}

func (s *Server) serveCall(_ context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	session := request.Session
	if s.callCounts[session]++; s.callCounts[session] == 1 {
		s.sessions = append(s.sessions, session)
		go pingUntilFailure(session)
	}
	text := fmt.Sprintf("call %d of session %d", s.callCounts[session], slices.Index(s.sessions, session)+1)
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}, nil
}

func pingUntilFailure(session *mcp.ServerSession) {
	defer session.Close()
	for {
		time.Sleep(pingInterval)
		ctx, cancel := context.WithTimeout(context.Background(), pingTimeout)
		err := session.Ping(ctx, nil)
		cancel()
		if err != nil {
			return
		}
	}
}

// ListOpenSessions returns the open sessions that have had a call.
func (s *Server) ListOpenSessions() []*mcp.ServerSession {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(s.tools.Sessions()), func(session *mcp.ServerSession) bool { return s.callCounts[session] == 0 })
}

// CallCount returns the number of calls in all sessions.
func (s *Server) CallCount() (count int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, inSession := range s.callCounts {
		count += inSession
	}
	return count
}
