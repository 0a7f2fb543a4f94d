package opa

import (
	"errors"
	"io"
	"math"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"go.yaml.in/yaml/v3"
)

// Decoding passes through several representations. These are the bytes that they take together for one value, and
// for one byte of text, which JSON can escape as six.
const (
	jsonValueBytes, yamlValueBytes = 320, 768
	decodedTextGrowth              = 24
)

var errRegoNesting = errors.New("the module is nested too deeply")

// countAny returns the number of bytes of text that are in characters.
func countAny(text, characters string) (count float64) {
	for index := range len(characters) {
		count += float64(strings.Count(text, characters[index:index+1]))
	}
	return count
}

func estimateJSONParsing(o operands) cost {
	return cost{bytes: jsonValueBytes*(1+countAny(o.getText(0), ",:[{")) + 8*o.getLength(0)}
}

// estimateYAMLParsing parses the text into nodes, where an alias is a pointer, and adds up what the aliases expand to.
func estimateYAMLParsing(o operands) cost {
	text := o.getText(0)
	parseBytes := yamlValueBytes*(1+countAny(text, ",:[{-?")) + 8*o.getLength(0)
	if strings.Contains(text, "%TAG") {
		parseBytes += o.getLength(0) * countAny(text, "!") // Each tag gets a copy of the directive's prefix.
	}
	if err := o.meter.holdMemory(parseBytes); err != nil {
		return cost{err: err}
	}
	defer o.meter.releaseMemory(parseBytes)
	var document yaml.Node
	if err := yaml.NewDecoder(strings.NewReader(text)).Decode(&document); err != nil && !errors.Is(err, io.EOF) {
		return cost{bytes: parseBytes} // The builtin stops at the same error.
	}
	estimate := estimateYAMLNode(&document, map[*yaml.Node]cost{})
	estimate.bytes = max(estimate.bytes, parseBytes)
	return estimate
}

// estimateYAMLNode returns the cost of decoding node. anchors holds the costs of the anchored nodes before it.
func estimateYAMLNode(node *yaml.Node, anchors map[*yaml.Node]cost) cost {
	if node.Kind == yaml.AliasNode {
		return anchors[node.Alias] // The decoder rejects an alias inside its own anchor.
	}
	estimate := cost{bytes: yamlValueBytes + decodedTextGrowth*float64(len(node.Value))}
	if node.Kind == yaml.MappingNode {
		estimate.nanoseconds = float64(len(node.Content) * len(node.Content)) // The decoder compares each pair of keys.
	}
	var complexKeys float64
	for index, child := range node.Content {
		childCost := estimateYAMLNode(child, anchors)
		estimate.bytes, estimate.nanoseconds = estimate.bytes+childCost.bytes, estimate.nanoseconds+childCost.nanoseconds
		if node.Kind == yaml.MappingNode && index%2 == 0 && child.Kind != yaml.ScalarNode {
			complexKeys++
		}
	}
	// OPA removes duplicate scalar keys. For the others, the decoder keeps an error for each pair.
	estimate.bytes += valueBytes * complexKeys * complexKeys
	if node.Anchor != "" {
		anchors[node] = estimate
	}
	return estimate
}

// estimateYAMLEncoding allows for an indented line for each value and for each two bytes of text. OPA decodes the
// value as YAML first, which compares each pair of keys.
func estimateYAMLEncoding(o operands) cost {
	size := o.measureOperand(0)
	indentBytes := bufferGrowth * size.depth * (2*size.values + size.textBytes)
	return cost{bytes: 4*yamlValueBytes*size.values + decodedTextGrowth*size.textBytes + indentBytes, nanoseconds: size.values * size.values}
}

func estimateIndentedJSON(o operands) cost {
	size, indentBytes := o.measureOperand(0), 1+o.measureOperand(1).textBytes
	return cost{bytes: estimateLinear(20)(o).bytes + bufferGrowth*2*size.values*(1+size.depth)*indentBytes}
}

// estimateQueryEncoding allows for a copy of a key before each of its values.
func estimateQueryEncoding(o operands) cost {
	const escapeGrowth = 3
	estimate := estimateLinear(escapeGrowth * bufferGrowth)(o)
	if object, ok := o.terms[0].Value.(ast.Object); ok && estimate.bytes <= MaxMemoryBytes {
		object.Foreach(func(key, values *ast.Term) {
			estimate.bytes += escapeGrowth * bufferGrowth * measureShallow(key).textBytes * o.meter.measureValue(values).values
		})
	}
	return estimate
}

// estimateGraphQL allows for validation, which compares the query's fields in pairs and expands each use of a fragment.
func estimateGraphQL(o operands) cost {
	estimate := estimateLinear(1024)(o)
	if len(o.terms) == 2 {
		queryBytes := o.measureOperand(0).textBytes
		fragments := float64(strings.Count(o.getText(0), "fragment"))
		spreads := float64(strings.Count(o.getText(0), "..."))
		expansions := math.Pow(max(1, spreads/max(1, fragments)), fragments)
		estimate.nanoseconds = 20*queryBytes*queryBytes + 100*queryBytes*expansions
	}
	return estimate
}

func estimateRegoParsing(o operands) cost {
	estimate := estimateLinear(4096)(o)
	if estimate.bytes <= MaxMemoryBytes && checkNesting(o.getText(1), nil) != nil {
		estimate.err = errRegoNesting
	}
	return estimate
}
