package audit

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"iter"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
)

// maxLineBytes is well above the size of a record whose arguments consist entirely of escape sequences.
const maxLineBytes = 32 << 20

var lineStart = fmt.Appendf(nil, `{"audit":%d,"replica":"`, FormatVersion)

// Line is the raw text of a record and its position in a chain. Its slices are valid only until the next line is read.
type Line struct {
	Text     []byte
	Time     time.Time
	Sequence uint64

	replica, previous, stage []byte
}

// Lines is a stream of lines, which ends after an error.
type Lines = iter.Seq2[*Line, error]

// ParseHeader reads the leading members of text into l, and reports whether text is an audit record. The hash covers
// every byte of a line, so those members always have the form that Log wrote, and no JSON decoder is needed.
func (l *Line) ParseHeader(text []byte) bool {
	// kubectl logs and log collectors may add a timestamp or a pod name as a prefix.
	text = text[max(bytes.IndexAny(text, `{"`), 0):]
	rest, ok := bytes.CutPrefix(text, lineStart)
	readUntil := func(end string) (value []byte) {
		if ok {
			value, rest, ok = bytes.Cut(rest, []byte(end))
		}
		return value
	}
	l.Text, l.replica = text, readUntil(`","time":"`)
	timeErr := l.Time.UnmarshalText(readUntil(`","seq":`))
	sequence, sequenceErr := strconv.ParseUint(string(readUntil(`,"prev":"`)), 10, 63)
	l.Sequence, l.previous = sequence, readUntil(`","stage":"`)
	l.stage = readUntil(`"`)
	return ok && timeErr == nil && sequenceErr == nil && sequence > 0
}

// DecodeEntry decodes the whole line.
func (l *Line) DecodeEntry() (*Entry, error) {
	var entry Entry
	if err := json.Unmarshal(l.Text, &entry, JSONOptions); err != nil {
		return nil, fmt.Errorf("record %d of %s is damaged: %w", l.Sequence, l.replica, err)
	}
	return &entry, nil
}

// NewScanner returns a line scanner whose buffer can hold any record.
func NewScanner(reader io.Reader) *bufio.Scanner {
	scanner := bufio.NewScanner(reader)
	scanner.Buffer(make([]byte, 64<<10), maxLineBytes)
	return scanner
}

// ScanLines returns the audit records in reader, and skips other lines, such as the program's own log.
func ScanLines(reader io.Reader) Lines {
	return func(yield func(*Line, error) bool) {
		var line Line
		scanner := NewScanner(reader)
		for scanner.Scan() {
			if line.ParseHeader(scanner.Bytes()) && !yield(&line, nil) {
				return
			}
		}
		if err := scanner.Err(); err != nil {
			yield(nil, err)
		}
	}
}

// MergeByTime merges streams by timestamp, and preserves the order within each stream.
func MergeByTime(streams ...Lines) Lines {
	if len(streams) == 1 {
		return streams[0]
	}
	if len(streams) == 0 {
		return func(func(*Line, error) bool) {}
	}
	left, right := MergeByTime(streams[:len(streams)/2]...), MergeByTime(streams[len(streams)/2:]...)
	return func(yield func(*Line, error) bool) {
		next, stop := iter.Pull2(right)
		defer stop()
		other, otherErr, more := next()
		for line, err := range left {
			for ; more && (otherErr != nil || err == nil && other.isBefore(line)); other, otherErr, more = next() {
				if !yield(other, otherErr) || otherErr != nil {
					return
				}
			}
			if !yield(line, err) || err != nil {
				return
			}
		}
		for more && yield(other, otherErr) {
			other, otherErr, more = next()
		}
	}
}

func (l *Line) isBefore(other *Line) bool {
	return cmp.Or(l.Time.Compare(other.Time), cmp.Compare(l.Sequence, other.Sequence)) < 0
}
