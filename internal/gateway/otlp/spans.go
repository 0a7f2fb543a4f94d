package otlp

import (
	"cmp"
	"crypto/sha256"
	"iter"
	"strings"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/audit"
)

// BuildSpans is the Signal that sends each stage of a sampled call as a child of the agent's span.
func BuildSpans(resource *resourcepb.Resource, entries iter.Seq2[[]byte, *audit.Entry]) proto.Message {
	scope := &tracepb.ScopeSpans{Scope: &commonpb.InstrumentationScope{Name: scopeName}}
	for text, entry := range entries {
		if span := buildSpan(text, entry); span.TraceId != nil && span.ParentSpanId != nil && entry.Stage != audit.Proposal {
			scope.Spans = append(scope.Spans, span)
		}
	}
	if len(scope.Spans) == 0 {
		return nil
	}
	return &tracepb.TracesData{ResourceSpans: []*tracepb.ResourceSpans{{Resource: resource, ScopeSpans: []*tracepb.ScopeSpans{scope}}}}
}

func buildSpan(text []byte, entry *audit.Entry) *tracepb.Span {
	span := &tracepb.Span{
		TraceId: decodeID(entry.TraceID, 16), ParentSpanId: decodeID(entry.ParentSpanID, 8), SpanId: decodeID(entry.SpanID, 8),
		Name: strings.ToValidUTF8(string(entry.Stage)+" "+cmp.Or(entry.Tool, entry.Host), "\uFFFD"), Kind: tracepb.Span_SPAN_KIND_INTERNAL,
		StartTimeUnixNano: uint64(entry.Time.Add(-entry.Duration).UnixNano()), EndTimeUnixNano: uint64(entry.Time.UnixNano()),
		Attributes: buildEntryAttributes(entry),
	}
	if span.SpanId == nil {
		sum := sha256.Sum256(text) // A retried batch then has the same IDs.
		span.SpanId = sum[:8]
	}
	sent := entry.Stage == audit.Execution || entry.Stage == audit.Preview
	if sent {
		span.Kind = tracepb.Span_SPAN_KIND_CLIENT
	}
	if entry.Decision == v1alpha1.Deny || sent && entry.Reason != v1alpha1.ReasonCompleted {
		span.Status = &tracepb.Status{Code: tracepb.Status_STATUS_CODE_ERROR, Message: string(entry.Reason)}
	}
	return span
}
