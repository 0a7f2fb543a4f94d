package importer

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"sallyport.dev/sallyport/internal/cli/yamltext"
	"sallyport.dev/sallyport/internal/text/sanitize"
	"sallyport.dev/sallyport/internal/text/strictjson"
)

// toJSONValue converts value, an API type, to the representation that strictjson.Parse returns.
func toJSONValue(value any) any {
	text, _ := json.Marshal(value) // An API type always encodes, and its schemas have been parsed before.
	parsed, _ := strictjson.Parse(text)
	return parsed
}

// leadingKeys come first in a mapping, in this order. The rest follow by name.
var leadingKeys = strings.Fields("name image command method path type description required properties")

func buildNode(value any) *yaml.Node { return applyFlowStyle(yamltext.BuildNode(value, compareKeys)) }

func compareKeys(a, b string) int {
	// As unsigned, the -1 of a key that does not lead is the largest rank.
	return cmp.Or(cmp.Compare(uint(slices.Index(leadingKeys, a)), uint(slices.Index(leadingKeys, b))), strings.Compare(a, b))
}

// applyFlowStyle sets flow style on each short list or mapping of scalars under node, so that it takes one line.
func applyFlowStyle(node *yaml.Node) *yaml.Node {
	flat, length := node.Kind != yaml.ScalarNode, 0
	for _, child := range node.Content {
		applyFlowStyle(child)
		flat = flat && child.Kind == yaml.ScalarNode && !strings.Contains(child.Value, "\n")
		length += len(child.Value) + 2
	}
	if flat && length < 70 {
		node.Style = yaml.FlowStyle
	}
	return node
}

// getChild returns the value of a mapping's key, or nil.
func getChild(mapping *yaml.Node, key string) *yaml.Node {
	for i := 0; mapping != nil && mapping.Kind == yaml.MappingNode && i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return mapping.Content[i+1]
		}
	}
	return nil
}

// setChild sets a mapping's key, or removes it if the value is nil. It keeps the comments around the key.
func setChild(mapping *yaml.Node, key string, value any) *yaml.Node {
	node, old := buildNode(value), getChild(mapping, key)
	switch index := slices.Index(mapping.Content, old); {
	case old != nil && value == nil:
		mapping.Content = slices.Delete(mapping.Content, index-1, index+1)
	case old != nil:
		mapping.Content[index] = node
		mapping.Content[index-1].HeadComment = strings.TrimSpace(mapping.Content[index-1].HeadComment + "\n" + old.LineComment)
	case value != nil:
		mapping.Content = append(mapping.Content, buildNode(key), node)
		mapping.Style = 0
	}
	return node
}

// markForReview puts a comment above a node, unless it is there already.
func markForReview(node *yaml.Node, format string, args ...any) {
	comment := "# REVIEW: " + sanitize.EscapeLine(fmt.Sprintf(format, args...))
	if !strings.Contains(node.HeadComment, comment) {
		node.HeadComment = strings.TrimSpace(node.HeadComment + "\n" + comment)
	}
}

// getKeyNode returns the node of a key that the mapping has.
func getKeyNode(mapping *yaml.Node, key string) *yaml.Node {
	return mapping.Content[slices.Index(mapping.Content, getChild(mapping, key))-1]
}
