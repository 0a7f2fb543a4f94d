// Package faults tests the real programs under component failures, floods, input over the limits, and a long soak.
package faults

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/test/testenv"
)

// toolServerCommand, as its first argument, makes the test binary run the tool server. The server is a separate
// process so that a test can kill it.
const toolServerCommand = "serve-tool"

func TestMain(m *testing.M) {
	if len(os.Args) == 4 && os.Args[1] == toolServerCommand {
		journal, err := os.OpenFile(os.Args[3], os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
		if err != nil {
			log.Fatal(err)
		}
		log.Fatal(http.ListenAndServe(os.Args[2], fakeToolServer{journal}))
	}
	m.Run()
}

// toolArguments are the arguments of every tool.
type toolArguments struct {
	Job    string `json:"job"`
	Region string `json:"region,omitzero"`
	Key    string `json:"key,omitzero"`
	DryRun *bool  `json:"dry_run,omitzero"`
	// DurationMillis is how long the tool takes, half before it writes the journal and half after.
	DurationMillis int  `json:"millis,omitzero"`
	Fail           bool `json:"fail,omitzero"`
	// ResultBytes is the size of the result.
	ResultBytes int `json:"bytes,omitzero"`
	// LogBytes of log messages precede the response, which is then a stream of events.
	LogBytes int             `json:"log_bytes,omitzero"`
	Payload  json.RawMessage `json:"note,omitzero"`
}

func (arguments toolArguments) String() string {
	text, _ := json.Marshal(arguments)
	return string(text)
}

// journalEntry is a line of the tool server's journal, which records each write that it has executed.
type journalEntry struct {
	Time              time.Time
	Tool, Job, CallID string
}

// fakeToolServer executes every call that it receives. It ignores idempotency keys, so that the journal shows any
// duplicate.
type fakeToolServer struct{ journal *os.File }

func (s fakeToolServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request struct {
		ID     json.RawMessage
		Method string
		Params struct {
			Name      string
			Arguments toolArguments
		}
	}
	if json.NewDecoder(r.Body).Decode(&request) != nil || request.ID == nil {
		return
	}
	w.Header().Set("Content-Type", "application/json")
	if logBytes := request.Params.Arguments.LogBytes; logBytes > 0 {
		w.Header().Set("Content-Type", "text/event-stream")
		for ; logBytes > 0; logBytes -= 1000 {
			fmt.Fprintf(w, `data: {"jsonrpc":"2.0","method":"notifications/message","params":{"level":"info","data":"%s"}}`+"\n\n", filler[:1000])
		}
		_ = http.NewResponseController(w).Flush()
		fmt.Fprint(w, "data: ")
		defer fmt.Fprint(w, "\n\n")
	}
	fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,`, request.ID)
	switch request.Method {
	case "initialize":
		fmt.Fprint(w, `"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"fake","version":"1"}}}`)
	case "tools/call":
		s.executeCall(w, request.Params.Name, request.Params.Arguments, r.Header.Get(protocol.CallIDHeader))
	default:
		fmt.Fprint(w, `"error":{"code":-32601,"message":"no such method"}}`)
	}
}

var filler = []byte(strings.Repeat("x", 32<<10))

func (s fakeToolServer) executeCall(w io.Writer, tool string, arguments toolArguments, callID string) {
	half := time.Duration(arguments.DurationMillis) * time.Millisecond / 2
	time.Sleep(half)
	if !strings.HasPrefix(tool, "get") && (arguments.DryRun == nil || !*arguments.DryRun) {
		if err := json.NewEncoder(s.journal).Encode(journalEntry{time.Now(), tool, arguments.Job, callID}); err != nil {
			log.Fatal(err)
		}
	}
	time.Sleep(half)
	fmt.Fprintf(w, `"result":{"isError":%t,"content":[{"type":"text","text":"done`, arguments.Fail)
	for remaining := arguments.ResultBytes; remaining > 0; remaining -= len(filler) {
		_, _ = w.Write(filler[:min(remaining, len(filler))])
	}
	fmt.Fprint(w, `"}]}}`)
}

func readJournal(t *testing.T, path string) (entries []journalEntry) {
	text, err := os.ReadFile(path)
	testenv.RequireNoError(t, err)
	for line := range bytes.Lines(text) {
		var e journalEntry
		testenv.RequireNoError(t, json.Unmarshal(line, &e))
		entries = append(entries, e)
	}
	return entries
}
