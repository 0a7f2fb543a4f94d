package strictjson

import (
	"fmt"

	"github.com/go-json-experiment/json/jsontext"
)

// Selection describes the parts of a value that a caller reads. A nil Selection reads nothing. Any other reads a
// scalar, the type of an object or an array, and whether that is empty. Selections may form cycles.
type Selection struct {
	// Members selects members of an object by their folded keys. A nil entry reads the key and not its value.
	Members map[string]*Selection
	// AllKeys reads the keys that are not in Members, and OtherMembers selects their values.
	AllKeys      bool
	OtherMembers *Selection
	// Items selects each item of an array.
	Items *Selection
}

// SelectAll returns the Selection of a whole value.
func SelectAll() *Selection {
	all := &Selection{AllKeys: true}
	all.OtherMembers, all.Items = all, all
	return all
}

// ParseSelected applies the checks of ParseExact to the selected parts of data, and checks only the syntax of the
// rest. In the result, a value that is not selected is nil, and an object keeps at most one key that is not
// selected. It fails if the selected parts have more than maxTokens JSON tokens.
func ParseSelected(data []byte, selection *Selection, maxTokens int) (value any, err error) {
	err = ScanValue(data, func(decoder *jsontext.Decoder) (err error) {
		p := selectionParser{parser: parser{decoder: decoder, exact: true}, maxTokens: maxTokens}
		value, err = p.parseSelectedValue(selection)
		return err
	})
	return value, err
}

type selectionParser struct {
	parser                parser
	tokenCount, maxTokens int
}

func (p *selectionParser) parseSelectedValue(selection *Selection) (any, error) {
	kind := p.parser.decoder.PeekKind()
	isContainer := selection != nil && (kind == '{' || kind == '[')
	if p.tokenCount++; isContainer {
		p.tokenCount++
	}
	switch {
	case p.tokenCount > p.maxTokens:
		return nil, fmt.Errorf("the values that the rule reads have more than %d JSON tokens", p.maxTokens)
	case selection == nil:
		_, err := p.parser.decoder.ReadValue()
		return nil, err
	case kind == '"':
		text, err := ReadString(p.parser.decoder)
		return string(text), err
	case !isContainer:
		return p.parser.parseValue()
	case p.parser.decoder.StackDepth() >= MaxDepth:
		return nil, fmt.Errorf("the JSON is nested more than %d deep", MaxDepth)
	}
	if _, err := p.parser.decoder.ReadToken(); err != nil {
		return nil, err
	}
	if kind == '{' {
		return p.parseMembers(selection)
	}
	return p.parseItems(selection.Items)
}

func (p *selectionParser) parseMembers(selection *Selection) (any, error) {
	object := map[string]any{}
	var unfoldedKeys []string
	var skippedKey []byte
	for p.parser.decoder.PeekKind() != '}' {
		rawKey, err := ReadString(p.parser.decoder)
		if err != nil {
			return nil, err
		}
		key := string(rawKey)
		folded := FoldKey(key)
		member, isSelected := selection.Members[folded]
		if !isSelected && !selection.AllKeys {
			skippedKey = rawKey
			if _, err := p.parser.decoder.ReadValue(); err != nil {
				return nil, err
			}
			continue
		}
		if !isSelected {
			member = selection.OtherMembers
		}
		if _, isDuplicate := object[key]; isDuplicate {
			return nil, fmt.Errorf("%w: %s is given twice", ErrAmbiguousKey, FormatPointer(string(p.parser.decoder.StackPointer())))
		}
		if folded != key {
			unfoldedKeys = append(unfoldedKeys, key)
		}
		p.tokenCount++
		if object[key], err = p.parseSelectedValue(member); err != nil {
			return nil, err
		}
	}
	if _, err := p.parser.decoder.ReadToken(); err != nil {
		return nil, err
	}
	if len(object) == 0 && skippedKey != nil {
		object[string(skippedKey)] = nil // The object must not look empty.
	}
	return object, rejectCaseVariants(object, unfoldedKeys)
}

func (p *selectionParser) parseItems(selection *Selection) (any, error) {
	array := []any{}
	for p.parser.decoder.PeekKind() != ']' {
		item, err := p.parseSelectedValue(selection)
		if err != nil {
			return nil, err
		}
		array = append(array, item)
	}
	_, err := p.parser.decoder.ReadToken()
	return array, err
}
