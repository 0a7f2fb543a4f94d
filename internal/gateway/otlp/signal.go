package otlp

import (
	"bytes"
	"encoding/hex"
	"iter"
	"slices"
	"strings"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	"google.golang.org/protobuf/proto"

	"sallyport.dev/sallyport/internal/audit"
)

const scopeName = "sallyport.dev/audit"

// Signal converts audit lines and their decoded entries to the body of an OTLP request, or to nil if there is nothing
// to send. It returns a LogsData or TracesData message, which has the same encoding as the export request, because the
// request's package would import the gRPC server.
type Signal func(*resourcepb.Resource, iter.Seq2[[]byte, *audit.Entry]) proto.Message

func parseEntries(batch []byte) iter.Seq2[[]byte, *audit.Entry] {
	return func(yield func([]byte, *audit.Entry) bool) {
		var line audit.Line
		for text := range bytes.Lines(batch) {
			if !line.ParseHeader(bytes.TrimSuffix(text, []byte("\n"))) {
				continue
			}
			if entry, err := line.DecodeEntry(); err == nil && !yield(line.Text, entry) {
				return
			}
		}
	}
}

func buildEntryAttributes(entry *audit.Entry) []*commonpb.KeyValue {
	return buildAttributes(
		"sallyport.stage", string(entry.Stage), "sallyport.call.id", entry.CallID, "k8s.namespace.name", entry.Namespace,
		"sallyport.workspace", entry.Workspace, "gen_ai.tool.name", entry.Tool, "server.address", entry.Host,
		"sallyport.decision", string(entry.Decision), "sallyport.reason", string(entry.Reason))
}

// decodeID decodes a hexadecimal trace or span ID of size bytes. It returns nil if text is malformed or all zeros.
func decodeID(text string, size int) []byte {
	if id, err := hex.DecodeString(text); err == nil && len(id) == size && strings.Trim(text, "0") != "" {
		return id
	}
	return nil
}

func buildAttributes(keysAndValues ...string) (all []*commonpb.KeyValue) {
	for pair := range slices.Chunk(keysAndValues, 2) {
		if pair[1] != "" {
			all = append(all, &commonpb.KeyValue{Key: pair[0], Value: newStringValue(pair[1])})
		}
	}
	return all
}

// newStringValue replaces invalid UTF-8 in text, for which Protocol Buffers would reject the whole batch.
func newStringValue(text string) *commonpb.AnyValue {
	return &commonpb.AnyValue{Value: &commonpb.AnyValue_StringValue{StringValue: strings.ToValidUTF8(text, "\uFFFD")}}
}
