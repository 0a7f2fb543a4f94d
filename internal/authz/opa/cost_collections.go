package opa

import (
	"math"

	"github.com/open-policy-agent/opa/v1/ast"
)

// estimateLinear returns the estimator for a builtin that allocates up to factor bytes for each byte of text in its
// operands, and copies their structure.
func estimateLinear(factor float64) estimator { return estimateQuadratic(factor, 0) }

// estimateQuadratic is estimateLinear for a builtin that also takes nanosecondsPerPair for each pair of those bytes.
func estimateQuadratic(factor, nanosecondsPerPair float64) estimator {
	return func(o operands) cost {
		size := o.measureAll()
		return cost{bytes: 2*valueBytes*size.values + factor*size.textBytes, nanoseconds: nanosecondsPerPair * size.textBytes * size.textBytes}
	}
}

func estimateShallowCopy(o operands) (estimate cost) {
	for index := range o.terms {
		estimate.bytes += valueBytes * o.countElements(index)
	}
	return estimate
}

// estimateObjectUnion is quadratic because OPA rehashes an object whenever it replaces a member.
func estimateObjectUnion(o operands) cost {
	left, right := o.measureOperand(0).values, o.measureOperand(1).values
	return cost{bytes: 2 * valueBytes * (left + right), nanoseconds: 4 * min(left, right) * (left + right)}
}

func estimateMergeOfAll(o operands) cost {
	values := o.measureOperand(0).values
	return cost{bytes: 4 * valueBytes * values, nanoseconds: 4 * values * values}
}

// estimateSubset is quadratic because OPA searches for a subarray at every index.
func estimateSubset(o operands) cost {
	return cost{nanoseconds: 2 * o.measureOperand(0).values * o.measureOperand(1).values}
}

// estimateCIDRMatches is quadratic in the number of results, because the hashes of index pairs collide.
func estimateCIDRMatches(o operands) cost {
	left, right := max(o.countElements(0), 1), max(o.countElements(1), 1)
	pairs := left * right
	return cost{bytes: pairs * 2 * containerBytes, nanoseconds: 4 * pairs * pairs * (1 - 1/min(left, right))}
}

// estimateJSONPaths allows for a nested object for each segment of each path.
func estimateJSONPaths(o operands) cost {
	paths := o.measureOperand(1)
	return cost{bytes: 2*valueBytes*o.measureOperand(0).values + 2*containerBytes*(paths.values+paths.textBytes)}
}

func estimateJSONPatch(o operands) cost {
	var copies float64
	visitChildren(o.terms[1], func(operation *ast.Term) bool {
		if ast.StringTerm("copy").Equal(operation.Get(ast.StringTerm("op"))) {
			copies++
		}
		return true
	})
	size := o.measureAll()
	values := size.values * math.Exp2(copies) // A copy can double the document.
	return cost{bytes: 2*containerBytes*values + 64*o.measureOperand(1).textBytes, nanoseconds: 50 * values * o.countElements(1)}
}

// visitNeighbors calls visit for each vertex in edges, which may be nil. An object lists no vertices.
func visitNeighbors(edges *ast.Term, visit func(vertex *ast.Term) bool) {
	if edges != nil {
		if _, isObject := edges.Value.(ast.Object); !isObject {
			visitChildren(edges, visit)
		}
	}
}

// evaluateReachable visits each vertex once. OPA's implementation visits it once for each path to it.
func evaluateReachable(call builtinCall) error {
	graph, isObject := call.terms[0].Value.(ast.Object)
	if _, isSet := call.terms[1].Value.(ast.Set); !isObject || !isSet && ast.ValueName(call.terms[1].Value) != "array" {
		return call.runOriginal(cost{}) // It reports the type error.
	}
	reached := ast.NewSet()
	var queue []*ast.Term
	enqueue := func(vertex *ast.Term) bool {
		if graph.Get(vertex) != nil && !reached.Contains(vertex) {
			reached.Add(vertex)
			queue = append(queue, vertex)
		}
		return !call.meter.Cancelled()
	}
	for visitNeighbors(call.terms[1], enqueue); len(queue) > 0; queue = queue[1:] {
		visitNeighbors(graph.Get(queue[0]), enqueue)
	}
	if call.meter.Cancelled() {
		return errTimeout
	}
	return call.iterate(ast.NewTerm(reached))
}

// estimateReachablePaths enumerates the paths without storing them, until they exceed MaxMemoryBytes.
func estimateReachablePaths(o operands) (estimate cost) {
	graph, isObject := o.terms[0].Value.(ast.Object)
	if !isObject {
		return estimate
	}
	var path []*ast.Term
	var paths, pathBytes float64
	var visit func(vertex *ast.Term) bool
	visit = func(vertex *ast.Term) bool {
		vertexBytes := o.meter.measureValue(vertex).bytes()
		paths++
		estimate.bytes += containerBytes + pathBytes + vertexBytes
		// The start vertex is followed again through an edge to itself.
		for index, visited := range path {
			if visited.Equal(vertex) && (index > 0 || len(path) > 1) {
				return estimate.bytes <= MaxMemoryBytes
			}
		}
		path, pathBytes = append(path, vertex), pathBytes+vertexBytes
		if estimate.bytes <= MaxMemoryBytes {
			visitNeighbors(graph.Get(vertex), visit)
		}
		path, pathBytes = path[:len(path)-1], pathBytes-vertexBytes
		return estimate.bytes <= MaxMemoryBytes
	}
	visitNeighbors(o.terms[1], visit)
	estimate.nanoseconds = 4 * paths * paths // The hashes of paths can collide.
	return estimate
}
