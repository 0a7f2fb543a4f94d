package audit

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
)

// SegmentSuffix ends the name of each segment file. The rest of the name is the sequence number of its first record,
// zero-padded so that the names sort in chain order.
const SegmentSuffix = ".jsonl"

const (
	maxSegmentBytes = 16 << 20
	// A segment is removed as a whole, so each covers only 1/segmentsPerLimit of the retention and of the size limit.
	segmentsPerLimit = 16
)

// segmentStore is a directory of segment files. Records are appended to the active segment; the closed ones are
// complete. Log.mu guards it.
type segmentStore struct {
	dir          string
	retention    time.Duration
	maxBytes     int64
	segmentBytes int64

	closedSegments []segment // oldest first
	active         *activeSegment
	// pendingExpiry is the latest removal, until the chain has recorded it.
	pendingExpiry Record
	// usage has its own lock.
	usage *usage
}

type segment struct {
	firstSequence uint64
	size          int64
	lastWrite     time.Time
}

type activeSegment struct {
	segment
	file            *os.File
	opened          time.Time
	hasPartialWrite bool // the file may be longer than size

	closeOnce sync.Once
	closeErr  error
}

func openStore(options Options, now time.Time) (*segmentStore, chainHead, error) {
	s := &segmentStore{dir: options.Dir, retention: options.Retention, maxBytes: options.MaxBytes, segmentBytes: maxSegmentBytes}
	if s.maxBytes > 0 {
		s.segmentBytes = min(maxSegmentBytes, s.maxBytes/segmentsPerLimit)
	}
	if err := os.MkdirAll(s.dir, 0o750); err != nil {
		return nil, chainHead{}, err
	}
	if err := s.loadSegments(); err != nil {
		return nil, chainHead{}, err
	}
	head, err := s.recoverHead()
	if err != nil {
		return nil, chainHead{}, err
	}
	next := segment{firstSequence: head.sequence + 1}
	if last := len(s.closedSegments) - 1; last >= 0 && s.closedSegments[last].firstSequence >= next.firstSequence {
		next, s.closedSegments = s.closedSegments[last], s.closedSegments[:last]
	}
	s.active, err = s.openSegment(next, now)
	return s, head, err
}

func (s *segmentStore) buildSegmentPath(first uint64) string {
	return filepath.Join(s.dir, fmt.Sprintf("%020d%s", first, SegmentSuffix))
}

// loadSegments appends every segment file in s.dir to s.closedSegments.
func (s *segmentStore) loadSegments() error {
	entries, err := os.ReadDir(s.dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		first, err := strconv.ParseUint(strings.TrimSuffix(entry.Name(), SegmentSuffix), 10, 64)
		if err != nil || entry.Name() != filepath.Base(s.buildSegmentPath(first)) {
			continue
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		s.closedSegments = append(s.closedSegments, segment{first, info.Size(), info.ModTime()})
	}
	return nil
}

// recoverHead returns the last complete record, and truncates a partial line that a crash left. A damaged line that
// ends in a newline is kept, so that verification reports it.
func (s *segmentStore) recoverHead() (chainHead, error) {
	for i := range slices.Backward(s.closedSegments) {
		path := s.buildSegmentPath(s.closedSegments[i].firstSequence)
		data, err := os.ReadFile(filepath.Clean(path))
		if err != nil {
			return chainHead{}, err
		}
		if complete := bytes.LastIndexByte(data, '\n') + 1; complete < len(data) {
			data, s.closedSegments[i].size = data[:complete], int64(complete)
			if err := os.Truncate(path, int64(complete)); err != nil {
				return chainHead{}, err
			}
		}
		for _, line := range slices.Backward(bytes.Split(data, []byte("\n"))) {
			var entry Entry
			if json.Unmarshal(line, &entry, JSONOptions) == nil && entry.Sequence > 0 {
				return chainHead{entry.Sequence, ComputeID(line)}, nil
			}
		}
	}
	return chainHead{}, nil
}

func (s *segmentStore) openSegment(next segment, now time.Time) (*activeSegment, error) {
	file, err := os.OpenFile(s.buildSegmentPath(next.firstSequence), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	// A new file's name is durable only once its directory is synced.
	dir, err := os.Open(s.dir)
	if err == nil {
		err = errors.Join(dir.Sync(), dir.Close())
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &activeSegment{segment: next, file: file, opened: now}, nil
}

// writeLines stores all of lines, whose first record has the given sequence number, or none of them.
func (s *segmentStore) writeLines(lines []byte, sequence uint64, now time.Time) error {
	if err := s.rotateIfDue(sequence, now); err != nil {
		return err
	}
	if _, err := s.active.file.Write(lines); err != nil {
		s.active.hasPartialWrite = true
		return errors.Join(err, s.active.truncatePartialWrite())
	}
	s.active.size += int64(len(lines))
	s.active.lastWrite = now
	return nil
}

// rotateIfDue seals the active segment if it is too large or too old, and opens a new one that starts at sequence.
func (s *segmentStore) rotateIfDue(sequence uint64, now time.Time) error {
	old := s.active
	if err := old.truncatePartialWrite(); err != nil {
		return err
	}
	aged := s.retention > 0 && now.Sub(old.opened) >= s.retention/segmentsPerLimit
	if sequence <= old.firstSequence || (old.size < s.segmentBytes && !aged) {
		return nil
	}
	// No record may reach the disk before its predecessors.
	if err := old.syncFile(); err != nil {
		return err
	}
	next, err := s.openSegment(segment{firstSequence: sequence}, now)
	if err != nil {
		return err
	}
	s.closedSegments, s.active = append(s.closedSegments, old.segment), next
	return old.closeFile()
}

func (a *activeSegment) truncatePartialWrite() error {
	if !a.hasPartialWrite {
		return nil
	}
	err := a.file.Truncate(a.size)
	a.hasPartialWrite = err != nil
	return err
}

// syncFile needs no lock. If a rotation has closed the file, it returns the result of the rotation's sync.
func (a *activeSegment) syncFile() error {
	err := a.file.Sync()
	if errors.Is(err, os.ErrClosed) {
		return a.closeFile()
	}
	return err
}

func (a *activeSegment) closeFile() error {
	a.closeOnce.Do(func() { a.closeErr = errors.Join(a.file.Sync(), a.file.Close()) })
	return a.closeErr
}
