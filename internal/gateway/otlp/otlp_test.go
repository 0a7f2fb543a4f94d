package otlp

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	collector "go.opentelemetry.io/proto/otlp/collector/logs/v1"
	logspb "go.opentelemetry.io/proto/otlp/logs/v1"
	"google.golang.org/protobuf/proto"
	clocktesting "k8s.io/utils/clock/testing"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/audit"
	"sallyport.dev/sallyport/test/testenv"
)

// exporterFixture is an audit log, its exporter, and a collector that responds with the given error statuses before it
// accepts any request.
type exporterFixture struct {
	exporter *Exporter
	log      *audit.Log
	received []*logspb.LogRecord
}

func newExporterFixture(t *testing.T, statuses ...int) *exporterFixture {
	t.Helper()
	f := &exporterFixture{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request collector.ExportLogsServiceRequest
		body, _ := io.ReadAll(r.Body)
		if err := proto.Unmarshal(body, &request); err != nil || r.Header.Get("Authorization") != "Basic a2V5==" || r.Header.Get("Content-Type") != "application/x-protobuf" {
			t.Errorf("the collector received an invalid request: error %v, headers %v", err, r.Header)
		}
		if len(statuses) > 0 {
			w.WriteHeader(statuses[0])
			statuses = statuses[1:]
			return
		}
		f.received = append(f.received, request.ResourceLogs[0].ScopeLogs[0].LogRecords...)
	}))
	t.Cleanup(server.Close)
	var err error
	f.exporter, err = New(Options{Signal: BuildLogs, Endpoint: server.URL + "/v1/logs", Headers: "a=b, Authorization=Basic%20a2V5==\n", Clock: clocktesting.NewFakeClock(time.Now())})
	testenv.RequireNoError(t, err)
	f.log, err = audit.Open(audit.Options{Replica: "gateway-0", Key: []byte("key"), Stdout: io.Discard, Copy: f.exporter.EnqueueLines})
	testenv.RequireNoError(t, err)
	return f
}

func (f *exporterFixture) appendRecord(t *testing.T, record audit.Record) string {
	t.Helper()
	id, err := f.log.Append(record)
	testenv.RequireNoError(t, err)
	return id
}

func TestCollectorCopyVerifiesAfterAnOutage(t *testing.T) {
	f := newExporterFixture(t, http.StatusServiceUnavailable)
	var head string
	for range 3000 {
		head = f.appendRecord(t, audit.Record{Stage: audit.Decision, Decision: v1alpha1.Deny, TraceID: strings.Repeat("ab", 16), Message: strings.Repeat("m", 500)})
	}
	if err := f.exporter.flushQueue(t.Context()); err == nil || len(f.received) > 0 {
		t.Fatalf("during the outage: got error %v and %d records, expected an error and none", err, len(f.received))
	}
	stopped, stop := context.WithCancel(t.Context())
	stop()
	f.exporter.Run(stopped)

	var bodies bytes.Buffer
	for _, record := range f.received {
		bodies.WriteString(record.Body.GetStringValue() + "\n")
	}
	report, err := audit.VerifyChains(audit.ScanLines(&bodies), []audit.Anchor{{ID: head}})
	if err != nil || !report.Valid || report.Chains[0].Records != 3000 {
		t.Fatalf("got the report %+v and error %v, expected a valid chain of 3000 records", report, err)
	}
	if first := f.received[0]; first.SeverityNumber != logspb.SeverityNumber_SEVERITY_NUMBER_WARN || !bytes.Equal(first.TraceId, bytes.Repeat([]byte{0xab}, 16)) {
		t.Errorf("the first record is %v, expected the severity WARN and the trace ID", first)
	}
}

func TestRejectedOrMalformedRecordDoesNotBlockLaterRecords(t *testing.T) {
	f := newExporterFixture(t, http.StatusBadRequest)
	f.appendRecord(t, audit.Record{Stage: audit.Proposal})
	if err := f.exporter.flushQueue(t.Context()); err == nil {
		t.Fatal("the collector's rejection was not reported")
	}
	f.appendRecord(t, audit.Record{Stage: audit.Proposal, Tool: "\xff", Arguments: []byte("\"\xff\"")})
	if err := f.exporter.flushQueue(t.Context()); err != nil || len(f.received) != 1 {
		t.Errorf("got %d records and error %v, expected 1 record", len(f.received), err)
	}
}

func TestQueueIsBounded(t *testing.T) {
	f := newExporterFixture(t)
	for range 40 {
		f.appendRecord(t, audit.Record{Stage: audit.Proposal, Message: strings.Repeat("m", 1<<20)})
	}
	if len(f.exporter.queue) > maxQueueBytes || f.exporter.dropped != 9 {
		t.Errorf("%d bytes are queued, and %d records were dropped; expected a bounded queue and 9 dropped", len(f.exporter.queue), f.exporter.dropped)
	}
}
