package jsonschema

import (
	"slices"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

const (
	// MaxSteps limits one validation. A step applies one subschema to one value.
	MaxSteps = 1_000_000
	// A check of more than smallCheckSteps needs one of largeCheckSlots, since each step that fails keeps an error in memory.
	smallCheckSteps = 20_000
	// An error holds the path to its value, so this many levels count as one more step.
	levelsPerStep = 4
	// FindUndeclaredKey validates a value again for each alternative that encloses it, so each subschema of a chain past
	// this length counts as a level.
	freeChainLength = 8
)

// largeCheckSlots bounds the memory of concurrent checks. The gateway lets the workspaces that are over their share of
// the CPU use only one slot between them, which leaves the other for the rest.
var largeCheckSlots = make(chan struct{}, 2)

// reserveCheck reports whether validating value is within MaxSteps, and waits for a slot if the validation is large. If
// ok, the caller must call release afterwards. The steps are counted first because the validator cannot be interrupted,
// and with recursive alternatives its time is exponential in the depth of value.
func (s *compiledSchema) reserveCheck(value any) (release func(), ok bool) {
	switch steps := countSteps(s.root, value); {
	case steps > MaxSteps:
		return nil, false
	case steps > smallCheckSteps:
		largeCheckSlots <- struct{}{}
		return func() { <-largeCheckSlots }, true
	}
	return func() {}, true
}

// schemaWalker visits every pair of subschema and value that the validator could, and counts the steps.
type schemaWalker struct {
	steps int
	// onUnlistedKey, if not nil, is called with each key of an object that s does not list under "properties".
	onUnlistedKey func(s *jsonschema.Schema, key string)
}

// visitSchema counts the steps for applying s to value. chain holds the schemas that led to s on the same value; like
// the validator, visitSchema stops at a cycle.
func (w *schemaWalker) visitSchema(s *jsonschema.Schema, value any, depth int, chain []*jsonschema.Schema) {
	if s == nil || w.steps > MaxSteps || slices.Contains(chain, s) {
		return
	}
	if len(chain) >= freeChainLength {
		depth++
	}
	w.steps += 1 + depth/levelsPerStep + countKeywordSteps(s, value)
	chain = append(chain, s)
	for _, group := range [...][]*jsonschema.Schema{{s.Ref, s.RecursiveRef, s.Not, s.If, s.Then, s.Else}, s.AllOf, s.AnyOf, s.OneOf} {
		for _, next := range group {
			w.visitSchema(next, value, depth, chain)
		}
	}
	if s.DynamicRef != nil {
		w.visitSchema(s.DynamicRef.Ref, value, depth, chain)
	}
	switch value := value.(type) {
	case map[string]any:
		w.visitObject(s, value, depth, chain)
	case []any:
		w.visitArray(s, value, depth+1, chain[len(chain):])
	}
}

func (w *schemaWalker) visitObject(s *jsonschema.Schema, object map[string]any, depth int, chain []*jsonschema.Schema) {
	w.steps += len(object)
	additional, _ := s.AdditionalProperties.(*jsonschema.Schema)
	emptyChain := chain[len(chain):]
	for key, member := range object {
		if w.steps > MaxSteps {
			return
		}
		dependency, _ := s.Dependencies[key].(*jsonschema.Schema)
		w.visitSchema(dependency, object, depth, chain)
		w.visitSchema(s.DependentSchemas[key], object, depth, chain)
		if s.PropertyNames != nil {
			w.visitSchema(s.PropertyNames, key, depth+1, emptyChain)
		}
		property, named := s.Properties[key]
		if !named {
			// The key is compared, ignoring case, with each name that the schema lists.
			w.steps += (len(s.Properties) + len(s.Required)) / comparisonsPerStep
			if w.onUnlistedKey != nil {
				w.onUnlistedKey(s, key)
			}
		}
		w.visitSchema(property, member, depth+1, emptyChain)
		for pattern, property := range s.PatternProperties {
			if w.steps += 1 + countMatchSteps(pattern, key); w.steps <= MaxSteps && pattern.MatchString(key) {
				named = true
				w.visitSchema(property, member, depth+1, emptyChain)
			}
		}
		if !named {
			w.visitSchema(additional, member, depth+1, emptyChain)
			w.visitSchema(s.UnevaluatedProperties, member, depth+1, emptyChain)
		}
	}
}

func (w *schemaWalker) visitArray(s *jsonschema.Schema, array []any, depth int, emptyChain []*jsonschema.Schema) {
	prefix, rest := splitItemSchemas(s)
	if prefix == nil && rest == nil && s.Contains == nil && s.UnevaluatedItems == nil && !s.UniqueItems {
		return
	}
	if s.UniqueItems {
		w.steps += len(array)
	}
	for index, item := range array {
		if index < len(prefix) {
			w.visitSchema(prefix[index], item, depth, emptyChain)
		} else {
			w.visitSchema(rest, item, depth, emptyChain)
			w.visitSchema(s.UnevaluatedItems, item, depth, emptyChain)
		}
		w.visitSchema(s.Contains, item, depth, emptyChain)
	}
}
