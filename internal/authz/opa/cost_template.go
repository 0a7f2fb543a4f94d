package opa

import (
	"errors"
	"text/template/parse"
)

var errUnboundedTemplate = errors.New("the template's cost has no bound; it must not use template, block, a computed printf format, or = with a function")

// templateEstimator bounds the output of a Go template for strings.render_template.
type templateEstimator struct {
	// valueBytes bounds the size of dot and of every variable.
	valueBytes float64
	// iterations bounds the length of a range.
	iterations float64
	err        error
}

func estimateTemplate(o operands) cost {
	parseBytes := containerBytes * o.getLength(0)
	if err := o.meter.holdMemory(parseBytes); err != nil {
		return cost{err: err}
	}
	defer o.meter.releaseMemory(parseBytes)
	tree := parse.New("template")
	tree.Mode = parse.SkipFuncCheck
	trees := map[string]*parse.Tree{}
	if _, err := tree.Parse(o.getText(0), "", "", trees); err != nil {
		return cost{bytes: parseBytes} // The builtin stops at the same error.
	}
	if len(trees) > 1 || trees["template"] != tree {
		return cost{err: errUnboundedTemplate}
	}
	variables := o.measureOperand(1)
	e := templateEstimator{valueBytes: variables.textBytes + 8*variables.values, iterations: variables.values}
	e.estimateNode(tree.Root) // A loop can assign a count that an earlier range uses, so the first pass only finds the counts.
	e.valueBytes = variables.textBytes + 8*variables.values
	outputBytes := e.estimateNode(tree.Root)
	return cost{bytes: parseBytes + estimateLinear(20)(o).bytes + bufferGrowth*outputBytes, err: e.err}
}

// estimateNode returns the bytes that executing node can allocate.
func (e *templateEstimator) estimateNode(node parse.Node) (bytes float64) {
	switch node := node.(type) {
	case *parse.ListNode:
		if node != nil {
			for _, child := range node.Nodes {
				bytes += e.estimateNode(child)
			}
		}
	case *parse.TextNode:
		bytes = float64(len(node.Text))
	case *parse.ActionNode:
		bytes = e.estimatePipeline(node.Pipe, false)
	case *parse.IfNode:
		bytes = e.estimatePipeline(node.Pipe, false) + e.estimateNode(node.List) + e.estimateNode(node.ElseList)
	case *parse.WithNode:
		bytes = e.estimatePipeline(node.Pipe, true) + e.estimateNode(node.List) + e.estimateNode(node.ElseList)
	case *parse.RangeNode:
		bytes = e.estimatePipeline(node.Pipe, true) + e.iterations*e.estimateNode(node.List) + e.estimateNode(node.ElseList)
	case *parse.TemplateNode:
		e.err = errUnboundedTemplate
	case *parse.PipeNode:
		return e.estimatePipeline(node, false)
	case *parse.ChainNode:
		return e.estimateNode(node.Node)
	case *parse.StringNode:
		return float64(len(node.Text))
	case *parse.NumberNode:
		e.iterations = max(e.iterations, node.Float64)
	case *parse.DotNode, *parse.FieldNode, *parse.VariableNode:
		return e.valueBytes
	}
	return bytes + 16
}

// estimatePipeline returns a bound on the size of the pipeline's result. If setsDot, the result becomes dot.
func (e *templateEstimator) estimatePipeline(pipeline *parse.PipeNode, setsDot bool) (bytes float64) {
	for _, command := range pipeline.Cmds {
		for _, argument := range command.Args {
			bytes += e.estimateNode(argument)
		}
		function, isCall := command.Args[0].(*parse.IdentifierNode)
		if !isCall {
			continue
		}
		switch function.Ident {
		case "len":
			e.iterations = max(e.iterations, bytes)
		case "index":
			e.iterations = max(e.iterations, 255) // A byte of a string.
		case "html", "js", "urlquery":
			bytes *= 6
		case "printf":
			format, isLiteral := command.Args[min(1, len(command.Args)-1)].(*parse.StringNode)
			if !isLiteral {
				e.err = errUnboundedTemplate
				return bytes
			}
			// A width applies to each element of a collection.
			bytes = estimateFormattedBytes(format.Text, bytes) + estimateFormattedBytes(format.Text, 0)*e.iterations
		}
	}
	if pipeline.IsAssign && bytes > e.valueBytes {
		e.err = errUnboundedTemplate // In a range, it would grow on each iteration.
	}
	if setsDot || len(pipeline.Decl) > 0 {
		e.valueBytes = max(e.valueBytes, bytes)
	}
	return bytes
}
