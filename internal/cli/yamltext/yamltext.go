// Package yamltext writes YAML in which every character is visible to a reviewer, and from which kubectl reads exactly
// the values that were written.
package yamltext

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"sallyport.dev/sallyport/internal/text/sanitize"
	"sallyport.dev/sallyport/internal/text/strictjson"
)

// Marshal encodes value as YAML, using its JSON encoding.
func Marshal(value any) ([]byte, error) {
	text, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	return FromJSON(text)
}

// FromJSON converts text to YAML without rounding any number. For a duplicate key, the last value wins.
func FromJSON(text []byte) ([]byte, error) {
	var value any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		return nil, err
	}
	return EncodeDocument(BuildNode(value, strings.Compare))
}

// BuildNode converts value, a result of strictjson.Parse, and sorts the keys of each object with compareKeys.
func BuildNode(value any, compareKeys func(a, b string) int) *yaml.Node {
	switch value := value.(type) {
	case map[string]any:
		node := &yaml.Node{Kind: yaml.MappingNode}
		for _, key := range slices.SortedFunc(maps.Keys(value), compareKeys) {
			node.Content = append(node.Content, buildStringNode(key), BuildNode(value[key], compareKeys))
		}
		return node
	case []any:
		node := &yaml.Node{Kind: yaml.SequenceNode}
		for _, item := range value {
			node.Content = append(node.Content, BuildNode(item, compareKeys))
		}
		return node
	case string:
		return buildStringNode(value)
	default:
		return &yaml.Node{Kind: yaml.ScalarNode, Value: string(strictjson.AppendCanonical(nil, value))}
	}
}

// nonStringInYAML11 matches the strings that kubectl reads as another type, although YAML 1.2 needs no quotes for them.
var nonStringInYAML11 = regexp.MustCompile(`^(?i:y|n|yes|no|on|off|[-+]?[0-9][0-9_]*(:[0-5]?[0-9])+(\.[0-9_]*)?|<<|=)$`)

func buildStringNode(text string) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
	if nonStringInYAML11.MatchString(text) || sanitize.EscapeLines(text) != text || strings.TrimSpace(text) != strings.TrimSuffix(text, "\n") {
		node.Style = yaml.DoubleQuotedStyle
	}
	return node
}

// EncodeDocument encodes document, and writes its invisible characters as escape sequences.
func EncodeDocument(document *yaml.Node) ([]byte, error) {
	quoteHiddenCharacters(document)
	var text, escaped bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	err := cmp.Or(encoder.Encode(document), encoder.Close())
	for _, r := range text.String() {
		switch {
		case !needsEscape(r):
			escaped.WriteRune(r)
		case r > 0xFFFF: // YAML has no surrogate pairs.
			fmt.Fprintf(&escaped, `\U%08x`, r)
		default:
			fmt.Fprintf(&escaped, `\u%04x`, r)
		}
	}
	return escaped.Bytes(), err
}

// needsEscape reports whether r is invisible. Newlines and tabs, which users write on purpose, are exempt.
func needsEscape(r rune) bool { return r != '\n' && r != '\t' && sanitize.IsHidden(r) }

// quoteHiddenCharacters double-quotes each scalar under node that needs an escape, since YAML interprets escapes only
// in double quotes.
func quoteHiddenCharacters(node *yaml.Node) {
	if node.Kind == yaml.ScalarNode && strings.ContainsFunc(node.Value, needsEscape) {
		node.Style = yaml.DoubleQuotedStyle
	}
	for _, child := range node.Content {
		quoteHiddenCharacters(child)
	}
}
