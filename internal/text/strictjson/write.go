package strictjson

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// AppendCanonical appends value to dst with sorted keys, no whitespace and minimal escaping.
func AppendCanonical(dst []byte, value any) []byte {
	switch value := value.(type) {
	case nil:
		return append(dst, "null"...)
	case bool:
		return strconv.AppendBool(dst, value)
	case json.Number:
		return append(dst, value...)
	case string:
		dst, _ = jsontext.AppendQuote(dst, value) // Its one error is invalid UTF-8, which it replaces.
		return dst
	case []any:
		dst = append(dst, '[')
		for i, item := range value {
			if i > 0 {
				dst = append(dst, ',')
			}
			dst = AppendCanonical(dst, item)
		}
		return append(dst, ']')
	case map[string]any:
		dst = append(dst, '{')
		for i, key := range slices.Sorted(maps.Keys(value)) {
			if i > 0 {
				dst = append(dst, ',')
			}
			dst = AppendCanonical(append(AppendCanonical(dst, key), ':'), value[key])
		}
		return append(dst, '}')
	}
	panic(fmt.Sprintf("strictjson: %T is not a JSON value", value))
}

const maxFormattedBytes = 120

// FormatValue formats value for a message: truncated, on one line, and with control characters escaped.
func FormatValue(value any) string {
	switch value := value.(type) {
	case string:
		return strconv.Quote(TruncateText(value, maxFormattedBytes))
	case []any:
		return fmt.Sprintf("a list of %d", len(value))
	case map[string]any:
		return "an object"
	}
	return TruncateText(string(AppendCanonical(nil, value)), maxFormattedBytes)
}

// FormatPointer formats a JSON Pointer for a message, as FormatValue does but without quotes.
func FormatPointer(pointer string) string {
	if pointer == "" {
		return "the whole value"
	}
	quoted := FormatValue(pointer)
	return quoted[1 : len(quoted)-1]
}

// TruncateText shortens text to at most limit bytes. A shortened text ends with an ellipsis.
func TruncateText(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	end := limit - len("…")
	for end > 0 && !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end] + "…"
}
