package mcp

import (
	"bytes"
	"encoding/base64"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const (
	headerRevision    = "Mcp-Protocol-Version"
	headerSession     = "Mcp-Session-Id"
	headerMethod      = "Mcp-Method"
	headerName        = "Mcp-Name"
	headerParamPrefix = "Mcp-Param-"

	typeJSON   = "application/json"
	typeEvents = "text/event-stream"

	encodedPrefix = "=?base64?"
	encodedSuffix = "?="
)

// EncodeHeader returns text as an HTTP header value: unchanged if it is printable ASCII without surrounding spaces, and
// otherwise in MCP's form =?base64?…?=.
func EncodeHeader(text string) string {
	unsafe := strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
	if unsafe || strings.TrimSpace(text) != text || strings.HasPrefix(text, encodedPrefix) {
		return encodedPrefix + base64.StdEncoding.EncodeToString([]byte(text)) + encodedSuffix
	}
	return text
}

// DecodeHeader is the inverse of EncodeHeader. It returns an invalid encoding unchanged.
func DecodeHeader(value string) string {
	encoded, hasPrefix := strings.CutPrefix(value, encodedPrefix)
	encoded, hasSuffix := strings.CutSuffix(encoded, encodedSuffix)
	if !hasPrefix || !hasSuffix {
		return value
	}
	text, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return value
	}
	return string(text)
}

// mirroredSchema is the part of an input schema that maps arguments to Mcp-Param-* headers.
type mirroredSchema struct {
	Header     string                    `json:"x-mcp-header"`
	Properties map[string]jsontext.Value `json:"properties"`
}

// visitMirroredHeaders calls visit with each header that schema names in x-mcp-header, and the text of the
// corresponding argument in value. text is nil if the header must not be sent.
func visitMirroredHeaders(schema, value jsontext.Value, visit func(header string, text *string)) {
	var node mirroredSchema
	if !bytes.Contains(schema, []byte("x-mcp-header")) || json.Unmarshal(schema, &node) != nil {
		return
	}
	if node.Header != "" {
		visit(http.CanonicalHeaderKey(headerParamPrefix+node.Header), formatScalar(value))
	}
	var members map[string]jsontext.Value
	if json.Unmarshal(value, &members) != nil {
		members = nil
	}
	for name, property := range node.Properties {
		visitMirroredHeaders(property, members[name], visit)
	}
}

// formatScalar returns a string, number or boolean as text, and nil for any other value.
func formatScalar(value jsontext.Value) *string {
	switch value.Kind() {
	case '"':
		// The value has been scanned already, so the only error left is invalid UTF-8, which is replaced.
		text, _ := jsontext.AppendUnquote(nil, value)
		return new(string(text))
	case '0', 't', 'f':
		return new(string(value))
	default:
		return nil
	}
}
