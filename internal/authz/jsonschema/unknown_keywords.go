package jsonschema

import (
	"fmt"
	"maps"
	"slices"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"sallyport.dev/sallyport/internal/text/strictjson"
)

// RejectUnknownKeywords returns an error for a keyword or a format that the validator would ignore.
// In a schema that is meant to restrict values, a misspelled one would allow everything.
func (s *Schema) RejectUnknownKeywords() error { return checkKeywords(s.Document(), nil) }

// checkKeywords checks the keywords of node, which is a schema or a list of schemas at path.
func checkKeywords(node any, path strictjson.Pointer) error {
	if list, ok := node.([]any); ok {
		for i, item := range list {
			if err := checkKeywords(item, append(path, fmt.Sprint(i))); err != nil {
				return err
			}
		}
	}
	object, _ := node.(map[string]any)
	for _, keyword := range slices.Sorted(maps.Keys(object)) {
		if err := checkKeyword(keyword, object[keyword], append(path, keyword)); err != nil {
			return err
		}
	}
	return nil
}

func checkKeyword(keyword string, value any, path strictjson.Pointer) error {
	switch {
	case !IsSupportedKeyword(keyword):
		return fmt.Errorf("%s is not a JSON Schema keyword", strictjson.FormatPointer(path.String()))
	case HasTrait(keyword, HoldsSubschemas):
		return checkKeywords(value, path)
	case HasTrait(keyword, HoldsSubschemaMap):
		members, _ := value.(map[string]any)
		for _, name := range slices.Sorted(maps.Keys(members)) {
			if err := checkKeywords(members[name], append(path, name)); err != nil {
				return err
			}
		}
	case keyword == "format" && !isKnownFormat(value):
		return fmt.Errorf("%s is %s, which is not a known format", strictjson.FormatPointer(path.String()), strictjson.FormatValue(value))
	}
	return nil
}

// isKnownFormat compiles a schema with only this format, because the validator does not export its list of formats.
func isKnownFormat(format any) bool {
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	if compiler.AddResource(schemaURL, map[string]any{"format": format}) != nil {
		return false
	}
	compiled, err := compiler.Compile(schemaURL)
	return err == nil && compiled.Format != nil
}
