package otlp

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/audit"
	"sallyport.dev/sallyport/test/testenv"
)

func TestEachStepOfASampledCallIsAChildOfTheAgentsSpan(t *testing.T) {
	var lines []byte
	log, err := audit.Open(audit.Options{Replica: "gateway-0", Key: []byte("key"), Stdout: io.Discard, Copy: func(more []byte) { lines = append(lines, more...) }})
	testenv.RequireNoError(t, err)
	trace := strings.Repeat("ab", 16)
	_, err = log.Append(audit.Record{Stage: audit.Execution, Tool: "unsampled", TraceID: trace})
	if message := BuildSpans(nil, parseEntries(lines)); err != nil || message != nil {
		t.Errorf("a call that is not sampled produced %v and error %v, expected neither", message, err)
	}
	for _, record := range []audit.Record{
		{Stage: audit.Proposal, Tool: "get"},
		{Stage: audit.Decision, Tool: "\xff", Decision: v1alpha1.Deny, Reason: v1alpha1.ReasonToolNotAllowed},
		{Stage: audit.Execution, Tool: "get", SpanID: "2222222222222222", Duration: time.Second, Reason: v1alpha1.ReasonCompleted},
	} {
		record.TraceID, record.ParentSpanID = trace, "1111111111111111"
		_, err := log.Append(record)
		testenv.RequireNoError(t, err)
	}

	body, err := proto.Marshal(BuildSpans(nil, parseEntries(lines)))
	testenv.RequireNoError(t, err)
	var request collector.ExportTraceServiceRequest
	testenv.RequireNoError(t, proto.Unmarshal(body, &request))
	var got []string
	spans := request.ResourceSpans[0].ScopeSpans[0].Spans
	for _, s := range spans {
		got = append(got, fmt.Sprintf("%s under %x: %s %s", s.Name, s.ParentSpanId, time.Duration(s.EndTimeUnixNano-s.StartTimeUnixNano), s.Status.GetMessage()))
	}
	if diff := cmp.Diff([]string{"Decision \uFFFD under 1111111111111111: 0s TOOL_NOT_ALLOWED", "Execution get under 1111111111111111: 1s "}, got); diff != "" {
		t.Fatal(diff)
	}
	if len(spans[0].SpanId) != 8 || fmt.Sprintf("%x %x", spans[1].TraceId, spans[1].SpanId) != trace+" 2222222222222222" {
		t.Errorf("got the spans %v, expected a generated span ID in the first and the record's IDs in the second", spans)
	}
}
