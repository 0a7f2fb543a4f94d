package jsonschema

import (
	"slices"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"sallyport.dev/sallyport/internal/text/strictjson"
)

// CheckStrictly is CheckValue for a schema that is meant to restrict values. It also rejects a key that differs only in
// case from a key that the schema names in the same object: such a key bypasses its constraint, but a tool that ignores
// case still reads it.
func (s *Schema) CheckStrictly(value any) *Mismatch {
	compiled := s.loadOrReject()
	if mismatch := compiled.checkValue(value); mismatch != nil {
		return mismatch
	}
	var hasCaseVariant bool
	w := schemaWalker{onUnlistedKey: func(s *jsonschema.Schema, key string) { hasCaseVariant = hasCaseVariant || namesCaseVariant(s, key) }}
	if w.visitSchema(compiled.root, value, 0, nil); hasCaseVariant {
		return &Mismatch{Value: value, Requirement: "have no key that differs only in case from one that the schema names"}
	}
	return nil
}

// namesCaseVariant reports whether s names a property that differs from key only in case.
func namesCaseVariant(s *jsonschema.Schema, key string) bool {
	return strictjson.HasCaseVariant(s.Properties, key) || strictjson.HasCaseVariant(s.DependentRequired, key) || strictjson.HasCaseVariant(s.DependentSchemas, key) ||
		slices.ContainsFunc(s.Required, func(name string) bool { return name != key && strictjson.FoldKey(name) == strictjson.FoldKey(key) })
}
