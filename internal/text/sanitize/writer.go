package sanitize

import (
	"io"
	"unicode/utf8"
)

// NewWriter returns a writer that escapes its input as EscapeLine does and writes it to out. It keeps newlines and tabs.
func NewWriter(out io.Writer) io.Writer { return &writer{out: out} }

type writer struct {
	out io.Writer
	// partial holds the bytes of an incomplete UTF-8 sequence.
	partial []byte
}

func (w *writer) Write(p []byte) (int, error) {
	var escaped []byte
	for w.partial = append(w.partial, p...); utf8.FullRune(w.partial); {
		r, size := utf8.DecodeRune(w.partial)
		if w.partial = w.partial[size:]; r == '\t' || r == '\n' {
			escaped = append(escaped, byte(r))
		} else {
			escaped = append(escaped, EscapeLine(string(r))...)
		}
	}
	_, err := w.out.Write(escaped)
	return len(p), err
}
