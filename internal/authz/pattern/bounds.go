package pattern

import (
	"math"
	"regexp/syntax"
)

// matchBounds limit the work of a match: at most maxActive instructions run at each offset of the text, and none
// runs past maxOffset.
type matchBounds struct {
	anchored             bool
	maxActive, maxOffset int
}

// computeMatchBounds finds the range of text offsets at which each instruction of program can run. An instruction
// in or after a loop, or of a pattern with no anchor, can run at every offset.
func computeMatchBounds(program *syntax.Prog) matchBounds {
	count := len(program.Inst)
	bounds := matchBounds{program.StartCond()&syntax.EmptyBeginText != 0, count, math.MaxInt}
	if !bounds.anchored {
		return bounds
	}
	type node struct{ predecessors, minOffset, maxOffset int }
	nodes := make([]node, count)
	for index := range nodes {
		nodes[index].minOffset = count
		successors, _ := listSuccessors(&program.Inst[index])
		for _, next := range successors {
			nodes[next].predecessors++
		}
	}
	nodes[program.Start].minOffset = 0

	// The traversal is in topological order, so it never reaches a loop. Instruction 0 is InstFail, which does no work.
	activeDelta, unbounded := make([]int, count+2), count-1
	var ready []uint32
	if nodes[program.Start].predecessors == 0 {
		ready = append(ready, uint32(program.Start))
	}
	for ; len(ready) > 0; ready = ready[1:] {
		current := nodes[ready[0]]
		unbounded--
		activeDelta[current.minOffset]++
		activeDelta[current.maxOffset+1]--
		successors, consumed := listSuccessors(&program.Inst[ready[0]])
		for _, index := range successors {
			next := &nodes[index]
			next.minOffset, next.maxOffset = min(next.minOffset, current.minOffset+consumed), max(next.maxOffset, current.maxOffset+consumed)
			if next.predecessors--; next.predecessors == 0 && index != 0 {
				ready = append(ready, index)
			}
		}
	}
	active, peak := 0, 0
	for _, delta := range activeDelta {
		active += delta
		peak = max(peak, active)
	}
	bounds.maxActive = peak + unbounded
	if unbounded == 0 {
		bounds.maxOffset = count
	}
	return bounds
}

// listSuccessors returns the instructions that can follow instruction, and the number of runes that it consumes.
func listSuccessors(instruction *syntax.Inst) (successors []uint32, consumed int) {
	switch instruction.Op {
	case syntax.InstMatch, syntax.InstFail:
		return nil, 0
	case syntax.InstAlt, syntax.InstAltMatch:
		return []uint32{instruction.Out, instruction.Arg}, 0
	case syntax.InstCapture, syntax.InstEmptyWidth, syntax.InstNop:
		return []uint32{instruction.Out}, 0
	}
	return []uint32{instruction.Out}, 1
}
