package jsonschema

import (
	"encoding/json"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"sallyport.dev/sallyport/internal/authz/pattern"
)

// Each constant is the amount of that work that takes about as long as one step.
const (
	patternInstructionsPerStep = 64
	patternParseBytesPerStep   = 64
	scannedBytesPerStep        = 512
	formatBytesPerStep         = 64
	comparisonsPerStep         = 16
)

// countSteps returns the steps for checking value against root. It stops counting once they exceed MaxSteps.
func countSteps(root *jsonschema.Schema, value any) int {
	var w schemaWalker
	w.visitSchema(root, value, 0, make([]*jsonschema.Schema, 0, 8))
	return w.steps
}

// countKeywordSteps returns the steps for those keywords of s whose cost depends on their own size or on that of value.
func countKeywordSteps(s *jsonschema.Schema, value any) (steps int) {
	if s.Const != nil {
		steps += countComparisons(*s.Const, value) / comparisonsPerStep
	}
	if s.Enum != nil {
		comparisons := 0
		for _, allowed := range s.Enum.Values {
			comparisons += countComparisons(allowed, value)
		}
		steps += comparisons / comparisonsPerStep
	}
	switch value := value.(type) {
	case string:
		steps += countStringSteps(s, value)
	case []any:
		if s.UniqueItems {
			steps += countComparisons(value, value) / comparisonsPerStep
		}
	case map[string]any:
		names := len(s.Required) + len(s.DependentSchemas)
		for _, required := range s.DependentRequired {
			names += 1 + len(required)
		}
		for _, dependency := range s.Dependencies {
			required, _ := dependency.([]string)
			names += 1 + len(required)
		}
		steps += names / comparisonsPerStep
	}
	return steps
}

func countStringSteps(s *jsonschema.Schema, text string) int {
	steps := len(text) / scannedBytesPerStep
	if s.Pattern != nil {
		steps += countMatchSteps(s.Pattern, text)
	}
	switch {
	case s.Format == nil:
	case s.Format.Name == "regex":
		steps += min(pattern.EstimateParseBytes(text), pattern.MaxBytes) / patternParseBytesPerStep
	default:
		steps += len(text) / formatBytesPerStep
	}
	return steps
}

// countMatchSteps returns the steps for matching text against expression, which regexpEngine compiled.
func countMatchSteps(expression jsonschema.Regexp, text string) int {
	return expression.(*pattern.Pattern).EstimateMatchCost(len(text)) / patternInstructionsPerStep
}

// countComparisons returns the cost of testing expected and actual for equality, in comparisons of short strings.
func countComparisons(expected, actual any) int {
	count := 1
	switch expected := expected.(type) {
	case json.Number:
		if _, isNumber := actual.(json.Number); isNumber {
			count = comparisonsPerStep // The validator converts both to fractions.
		}
	case string:
		count += len(expected) / scannedBytesPerStep
	case []any:
		if items, _ := actual.([]any); len(items) == len(expected) {
			for index, item := range items {
				count += countComparisons(expected[index], item)
			}
		}
	case map[string]any:
		if members, _ := actual.(map[string]any); len(members) == len(expected) {
			for key, member := range members {
				count += countComparisons(expected[key], member)
			}
		}
	}
	return count
}
