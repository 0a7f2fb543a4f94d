package redact

import (
	"bytes"
	"encoding/binary"
)

const (
	gramSize = 4
	// maxAnchorLength keeps the set of grams sparse.
	maxAnchorLength = 64
)

// anchor is a substring with a fast search. Every occurrence overlaps one of a series of evenly spaced samples of the
// data, so only those samples are tested. This is many times faster than bytes.Index, which would otherwise scan every
// result and response body four times.
type anchor struct {
	text []byte
	// grams is a bit set of the hashes of all substrings of text that have gramSize bytes.
	grams [256]uint64
}

func newAnchor(text string) anchor {
	a := anchor{text: []byte(text[:min(len(text), maxAnchorLength)])}
	for i := 0; i+gramSize <= len(a.text); i++ {
		word, bit := hashGram(a.text[i:])
		a.grams[word] |= bit
	}
	return a
}

func hashGram(data []byte) (word uint8, bit uint64) {
	hash := binary.LittleEndian.Uint32(data) * 0x9E3779B1
	return uint8(hash >> 24), 1 << (hash >> 18 & 63)
}

// findIndex returns the same result as bytes.Index(data, a.text).
func (a *anchor) findIndex(data []byte) int {
	maxOffset := len(a.text) - gramSize
	if maxOffset < 2 {
		return bytes.Index(data, a.text)
	}
	for sample := maxOffset; sample+gramSize <= len(data); sample += maxOffset + 1 {
		if word, bit := hashGram(data[sample:]); a.grams[word]&bit == 0 {
			continue
		}
		if at := bytes.Index(data[sample-maxOffset:min(sample+len(a.text), len(data))], a.text); at >= 0 {
			return sample - maxOffset + at
		}
	}
	return -1
}
