package policytest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"sallyport.dev/sallyport/internal/cli/manifest"
	"sallyport.dev/sallyport/internal/text/strictjson"
)

// lenientJSON lets invalid arguments through, so that they reach the decision function.
var lenientJSON = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// forEachValue passes each JSON value in file to visit, with its byte offset. It flattens top-level arrays.
func forEachValue(file manifest.File, visit func(value jsontext.Value, offset int64) error) error {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(file.Text), lenientJSON)
	for {
		if kind := decoder.PeekKind(); kind == '[' && decoder.StackDepth() == 0 || kind == ']' {
			if _, err := decoder.ReadToken(); err != nil {
				return file.JSONError(err)
			}
			continue
		}
		value, err := decoder.ReadValue()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return file.JSONError(err)
		}
		if err := visit(value, decoder.InputOffset()-int64(len(value))); err != nil {
			return err
		}
	}
}

// decodeFields decodes each member of object into the pointer that fields has for its name. It rejects unknown and
// duplicate names, but only at the top level of object.
func decodeFields(object jsontext.Value, fields map[string]any) error {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(object), lenientJSON)
	if token, err := decoder.ReadToken(); err != nil || token.Kind() != '{' {
		return errors.New(`a call is an object such as {"tool": "NAME", "arguments": {}}`)
	}
	var seen []string
	for decoder.PeekKind() != '}' {
		token, err := decoder.ReadToken()
		if err != nil {
			return err
		}
		name := token.String()
		switch {
		case fields[name] == nil:
			return fmt.Errorf("unknown field %s; the fields are %s", strictjson.FormatValue(name), strings.Join(slices.Sorted(maps.Keys(fields)), ", "))
		case slices.Contains(seen, name):
			return fmt.Errorf("duplicate field %q", name)
		}
		if err := json.UnmarshalDecode(decoder, fields[name]); err != nil {
			return fmt.Errorf("%q has a value of the wrong type", name)
		}
		seen = append(seen, name)
	}
	return nil
}
