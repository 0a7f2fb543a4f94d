package contract

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"sallyport.dev/sallyport/internal/text/strictjson"
)

// ComparePreviews returns an error that names the first of the contract's previewFields in which two dry runs differ.
// approved and current are MCP tool results in JSON.
func (t *Tool) ComparePreviews(approved, current []byte) error {
	before, after := extractPreviewValue(approved), extractPreviewValue(current)
	fields := t.previewFields
	if len(fields) == 0 {
		fields = t.listComparedFields(before, after)
	}
	for _, field := range fields {
		approvedValue, _ := field.FindValue(before)
		currentValue, _ := field.FindValue(after)
		if approvedValue == nil && currentValue == nil && len(t.previewFields) > 0 && !reflect.DeepEqual(before, after) {
			return fmt.Errorf("the preview has changed, and lacks %s of previewFields", strictjson.FormatPointer(field.String()))
		}
		if !reflect.DeepEqual(approvedValue, currentValue) {
			return fmt.Errorf("%s of the preview has changed", strictjson.FormatPointer(field.String()))
		}
	}
	return nil
}

// listComparedFields returns the top-level fields of previews, followed by the root pointer. An error message must not
// contain text from an Untrusted tool, so for such a tool it lists only the fields that outputSchema declares.
func (t *Tool) listComparedFields(previews ...any) []strictjson.Pointer {
	var fields []strictjson.Pointer
	for _, preview := range previews {
		object, _ := preview.(map[string]any)
		for _, key := range slices.Sorted(maps.Keys(object)) {
			if t.IsTrusted() || t.declaresOutputProperty(key) {
				fields = append(fields, strictjson.Pointer{key})
			}
		}
	}
	return append(fields, nil)
}

func (t *Tool) declaresOutputProperty(key string) bool {
	if t.Output == nil {
		return false
	}
	property, _ := strictjson.Pointer{"properties", key}.FindValue(t.Output.Document())
	return property != nil
}

// extractPreviewValue returns the part of result that previewFields refer to: its structuredContent, otherwise its only
// text block if that is JSON, otherwise the whole result.
func extractPreviewValue(result []byte) any {
	value, err := strictjson.Parse(result)
	if err != nil {
		return string(result)
	}
	object, _ := value.(map[string]any)
	if structured := object["structuredContent"]; structured != nil {
		return structured
	}
	if blocks, _ := object["content"].([]any); len(blocks) == 1 {
		block, _ := blocks[0].(map[string]any)
		text, _ := block["text"].(string)
		if parsed, err := strictjson.Parse([]byte(text)); err == nil {
			return parsed
		}
	}
	return value
}
