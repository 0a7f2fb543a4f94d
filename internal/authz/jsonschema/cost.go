package jsonschema

import (
	"errors"
	"fmt"
	"strings"

	"sallyport.dev/sallyport/internal/authz/pattern"
	"sallyport.dev/sallyport/internal/text/strictjson"
)

// MaxCompiledBytes limits the estimated memory for compiling one schema.
const MaxCompiledBytes = 16 << 20

const (
	baseBytes = 2 << 10
	// A value costs more at each level of nesting, because a metaschema error holds the path to it.
	valueBytes, valueBytesPerLevel         = 96, 16
	subschemaBytes, subschemaBytesPerLevel = 1280, 64
	// A subschema's location is copied into several strings.
	bytesPerLocationByte = 4
	// The compiler can copy its index of subschemas for each distinct $ref, and scans it for each $id.
	bytesPerIndexEntry = 2
	// A $ref that is not a fragment can name a metaschema, which is then compiled as well.
	metaschemaBytes = 256 << 10
)

var errTooCostly = fmt.Errorf("compiling the schema would take over %d MiB; use fewer subschemas, references or patterns", MaxCompiledBytes>>20)

// costEstimator computes, in linear time, an upper estimate of the memory for compiling a schema document. A $ref can
// point anywhere in the document, so every object counts as a subschema.
type costEstimator struct {
	bytes, subschemas, ids int
	patterns, refs         map[string]bool
	// dynamicAnchors counts the definitions of each $dynamicAnchor. $recursiveAnchor has the empty name.
	dynamicAnchors map[string]int
	hasExternalRef bool
}

// estimateCompiledBytes returns the cost of compiling document, or an error if that exceeds a limit.
func estimateCompiledBytes(document any, rawLength int) (int, error) {
	e := costEstimator{bytes: baseBytes + 2*rawLength, patterns: map[string]bool{}, refs: map[string]bool{}, dynamicAnchors: map[string]int{}}
	if err := e.visitValue(document, nil, 0, true); err != nil {
		return 0, err
	}
	e.bytes += bytesPerIndexEntry * (len(e.refs) + e.ids) * e.subschemas
	if e.hasExternalRef {
		e.bytes += metaschemaBytes
	}
	if e.bytes > MaxCompiledBytes {
		return 0, errTooCostly
	}
	for name, definitions := range e.dynamicAnchors {
		// The step count follows a dynamic reference to its static target, so there must be no other target.
		if definitions > 1 || e.hasExternalRef && (name == "" || name == "meta") {
			return 0, errors.New("a $dynamicAnchor or $recursiveAnchor overrides another, so the cost of a check has no bound; use $ref")
		}
	}
	return e.bytes, nil
}

func (e *costEstimator) visitValue(value any, path strictjson.Pointer, locationLength int, isSubschema bool) error {
	object, isObject := value.(map[string]any)
	e.bytes += valueBytes + valueBytesPerLevel*len(path)
	if isObject || isSubschema {
		for _, keyword := range []string{"$id", "id"} {
			if id, ok := object[keyword].(string); ok {
				e.ids++
				locationLength += len(id)
			}
		}
		e.subschemas++
		e.bytes += subschemaBytes + subschemaBytesPerLevel*len(path) + bytesPerLocationByte*locationLength
	}
	if e.bytes > MaxCompiledBytes {
		return errTooCostly
	}
	var parentKeyword string
	if len(path) > 0 {
		parentKeyword = path[len(path)-1]
	}
	items, _ := value.([]any)
	for index, item := range items {
		if err := e.visitValue(item, append(path, fmt.Sprint(index)), locationLength+6, HasTrait(parentKeyword, HoldsSubschemas)); err != nil {
			return err
		}
	}
	holdsSubschemas := HasTrait(parentKeyword, HoldsSubschemaMap)
	for key, member := range object {
		memberPath := append(path, key) //nolint:gocritic // Siblings reuse the path's backing array.
		if err := e.visitKeyword(parentKeyword, member, memberPath); err != nil {
			return err
		}
		// A location percent-encodes its keys.
		if err := e.visitValue(member, memberPath, locationLength+1+3*len(key), holdsSubschemas || HasTrait(key, HoldsSubschemas)); err != nil {
			return err
		}
	}
	return nil
}

func (e *costEstimator) visitKeyword(parentKeyword string, value any, path strictjson.Pointer) error {
	keyword := path[len(path)-1]
	if parentKeyword == "patternProperties" {
		if err := e.addPattern(keyword, path[:len(path)-1]); err != nil {
			return err
		}
	}
	switch text, isText := value.(string); {
	case keyword == "$recursiveAnchor" && value == true:
		e.dynamicAnchors[""]++
	case !isText:
	case keyword == "pattern":
		return e.addPattern(text, path)
	case keyword == "$dynamicAnchor":
		e.dynamicAnchors[text]++
	case keyword == "$ref" || keyword == "$dynamicRef" || keyword == "$recursiveRef":
		e.refs[text] = true
		e.hasExternalRef = e.hasExternalRef || !strings.HasPrefix(text, "#")
	}
	return nil
}

// addPattern leaves syntax errors to the compiler, which knows whether source is used as a pattern.
func (e *costEstimator) addPattern(source string, path strictjson.Pointer) error {
	if e.patterns[source] {
		return nil
	}
	e.patterns[source] = true
	bytes, err := pattern.EstimateBytes(source)
	if errors.Is(err, pattern.ErrTooCostly) {
		return fmt.Errorf("the pattern %s at %s is too costly: %w", strictjson.FormatValue(source), strictjson.FormatPointer(path.String()), err)
	}
	e.bytes += bytes
	return nil
}
