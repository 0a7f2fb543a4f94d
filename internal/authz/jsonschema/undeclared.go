package jsonschema

import (
	"maps"
	"slices"
	"strconv"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"sallyport.dev/sallyport/internal/text/strictjson"
)

// FindUndeclaredKey returns the path of a key in value that the schema does not declare, and the keys that are declared
// for the same object. JSON Schema accepts undeclared keys, and a tool may act on them. Here a schema that lists
// properties accepts no other keys, unless it has additionalProperties or patternProperties.
func (s *Schema) FindUndeclaredKey(value any) (path strictjson.Pointer, declared []string) {
	compiled := s.loadOrReject()
	release, ok := compiled.reserveCheck(value)
	if !ok {
		return nil, nil // CheckValue rejects the value.
	}
	defer release()
	return findUndeclaredKey([]*jsonschema.Schema{compiled.root}, value)
}

// DeclaresKey reports whether the schema can accept key in the top-level object.
func (s *Schema) DeclaresKey(key string) bool {
	_, ok := findPropertySchemas(s.loadOrReject().rootSchemas, key)
	return ok
}

func findUndeclaredKey(schemas []*jsonschema.Schema, value any) (strictjson.Pointer, []string) {
	if len(schemas) == 0 {
		return nil, nil
	}
	switch value := value.(type) {
	case map[string]any:
		schemas = expandApplicable(schemas, value)
		for _, key := range slices.Sorted(maps.Keys(value)) {
			children, ok := findPropertySchemas(schemas, key)
			if !ok {
				return strictjson.Pointer{key}, listPropertyNames(schemas)
			}
			if path, declared := findUndeclaredKey(children, value[key]); path != nil {
				return slices.Insert(path, 0, key), declared
			}
		}
	case []any:
		schemas = expandApplicable(schemas, value)
		for index, item := range value {
			if path, declared := findUndeclaredKey(findItemSchemas(schemas, index), item); path != nil {
				return slices.Insert(path, 0, strconv.Itoa(index)), declared
			}
		}
	}
	return nil, nil
}

// expandApplicable returns schemas, and those that their references, combinators and conditions apply to the same
// value.
func expandApplicable(schemas []*jsonschema.Schema, value any) []*jsonschema.Schema {
	var all []*jsonschema.Schema
	var add func(...*jsonschema.Schema)
	add = func(schemas ...*jsonschema.Schema) {
		for _, s := range schemas {
			if s == nil || slices.Contains(all, s) {
				continue
			}
			all = append(all, s)
			add(s.Ref, s.RecursiveRef)
			if s.DynamicRef != nil {
				add(s.DynamicRef.Ref)
			}
			add(s.AllOf...)
			add(selectMatchingBranches(s.AnyOf, value)...)
			add(selectMatchingBranches(s.OneOf, value)...)
			add(selectConditionalSchemas(s, value)...)
		}
	}
	add(schemas...)
	return all
}

// selectMatchingBranches returns the branches that value matches, since a key that only another branch declares would
// not be validated. If value matches none, it returns all: validation then fails anyway, with a better message.
func selectMatchingBranches(branches []*jsonschema.Schema, value any) []*jsonschema.Schema {
	matching := slices.DeleteFunc(slices.Clone(branches), func(s *jsonschema.Schema) bool { return s.Validate(value) != nil })
	if len(matching) == 0 {
		return branches
	}
	return matching
}

// selectConditionalSchemas returns the then, else and dependent schemas of s that apply to value, or all for a nil
// value.
func selectConditionalSchemas(s *jsonschema.Schema, value any) []*jsonschema.Schema {
	var applied []*jsonschema.Schema
	if s.If != nil {
		if value == nil || s.If.Validate(value) == nil {
			applied = append(applied, s.Then)
		}
		if value == nil || len(applied) == 0 {
			applied = append(applied, s.Else)
		}
	}
	object, _ := value.(map[string]any)
	applies := func(key string) bool { _, present := object[key]; return present || value == nil }
	for key, dependent := range s.DependentSchemas {
		if applies(key) {
			applied = append(applied, dependent)
		}
	}
	for key, dependency := range s.Dependencies {
		if dependent, ok := dependency.(*jsonschema.Schema); ok && applies(key) {
			applied = append(applied, dependent)
		}
	}
	return applied
}

// findPropertySchemas returns the schemas of one key's value, and whether the key is accepted at all.
func findPropertySchemas(schemas []*jsonschema.Schema, key string) (children []*jsonschema.Schema, accepted bool) {
	var listed, closed, opened, hasCaseVariant bool
	for _, s := range schemas {
		named := findNamedSchemas(s, key)
		children = append(children, named...)
		listed = listed || len(named) > 0
		if len(named) > 0 {
			continue
		}
		hasCaseVariant = hasCaseVariant || strictjson.HasCaseVariant(s.Properties, key)
		switch additional := s.AdditionalProperties.(type) {
		case bool:
			opened, closed = opened || additional, closed || !additional
		case *jsonschema.Schema:
			opened, children = true, append(children, additional)
		default:
			opened = opened || s.PatternProperties != nil
			closed = closed || s.Properties != nil
		}
	}
	// A case variant would bypass its property's schema, but a tool that ignores case would still read it.
	return children, listed || !hasCaseVariant && (opened || !closed)
}

func findNamedSchemas(s *jsonschema.Schema, key string) []*jsonschema.Schema {
	var named []*jsonschema.Schema
	if property, ok := s.Properties[key]; ok {
		named = append(named, property)
	}
	for pattern, property := range s.PatternProperties {
		if pattern.MatchString(key) {
			named = append(named, property)
		}
	}
	return named
}

func listPropertyNames(schemas []*jsonschema.Schema) []string {
	var names []string
	for _, s := range schemas {
		names = slices.AppendSeq(names, maps.Keys(s.Properties))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func findItemSchemas(schemas []*jsonschema.Schema, index int) []*jsonschema.Schema {
	var children []*jsonschema.Schema
	for _, s := range schemas {
		prefix, rest := splitItemSchemas(s)
		if index < len(prefix) {
			children = append(children, prefix[index])
		} else if rest != nil {
			children = append(children, rest)
		}
	}
	return children
}

// splitItemSchemas returns the schemas of an array's first items and of the rest, in any draft.
func splitItemSchemas(s *jsonschema.Schema) (prefix []*jsonschema.Schema, rest *jsonschema.Schema) {
	switch items := s.Items.(type) {
	case *jsonschema.Schema:
		return nil, items
	case []*jsonschema.Schema:
		rest, _ = s.AdditionalItems.(*jsonschema.Schema)
		return items, rest
	}
	return s.PrefixItems, s.Items2020
}
