package otlp

import (
	"iter"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	logspb "go.opentelemetry.io/proto/otlp/logs/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	"google.golang.org/protobuf/proto"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/audit"
)

// BuildLogs is the Signal that sends each audit record as a log record. The body is the unmodified line, so that the
// hash chain can be verified from the collector's copy.
func BuildLogs(resource *resourcepb.Resource, entries iter.Seq2[[]byte, *audit.Entry]) proto.Message {
	scope := &logspb.ScopeLogs{Scope: &commonpb.InstrumentationScope{Name: scopeName}}
	for text, entry := range entries {
		record := &logspb.LogRecord{
			TimeUnixNano: uint64(entry.Time.UnixNano()), SeverityNumber: logspb.SeverityNumber_SEVERITY_NUMBER_INFO,
			EventName: "sallyport.audit", Body: newStringValue(string(text)), Attributes: buildEntryAttributes(entry), TraceId: decodeID(entry.TraceID, 16),
		}
		if entry.Decision == v1alpha1.Deny {
			record.SeverityNumber = logspb.SeverityNumber_SEVERITY_NUMBER_WARN
		}
		scope.LogRecords = append(scope.LogRecords, record)
	}
	return &logspb.LogsData{ResourceLogs: []*logspb.ResourceLogs{{Resource: resource, ScopeLogs: []*logspb.ScopeLogs{scope}}}}
}
