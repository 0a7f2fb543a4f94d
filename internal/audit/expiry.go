package audit

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"
)

// lineHeaderBytes exceeds the length of the members that Line.ParseHeader reads.
const lineHeaderBytes = 1024

// enforceRetention removes the segments that are past the retention, and records the removal in the chain.
func (l *Log) enforceRetention() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.clock.Now()
	rotateErr := l.store.rotateIfDue(l.head.sequence+1, now)
	// Segments are removed first, since a full disk has no space for the record until then.
	removeErr := l.store.removeExpired(now)
	if l.store.pendingExpiry.Stage == "" && l.store.isIdle(now) {
		l.store.pendingExpiry = Record{Stage: Expiry, Message: "the log is idle; this record lets the earlier ones expire"}
	}
	if l.store.pendingExpiry.Stage == "" {
		return errors.Join(rotateErr, removeErr)
	}
	records := []Record{l.store.pendingExpiry}
	body, err := records[0].encodeJSON()
	if err == nil {
		err = l.writeToSinks([][]byte{body}, &records[0])
	}
	l.observe(records, err)
	if err == nil {
		l.store.pendingExpiry = Record{}
	}
	return errors.Join(rotateErr, removeErr, err)
}

// isIdle reports whether no record has followed the last closed segment for a long time. A segment cannot expire until
// a later record exists.
func (s *segmentStore) isIdle(now time.Time) bool {
	return s.retention > 0 && s.active.size == 0 && len(s.closedSegments) > 0 &&
		now.Sub(s.closedSegments[len(s.closedSegments)-1].lastWrite) >= s.retention/segmentsPerLimit
}

// removeExpired removes a segment only if the record after it is past the retention too. That record then proves to
// VerifyChains that the missing ones had expired, which an Expiry record cannot, since anyone could have appended it.
func (s *segmentStore) removeExpired(now time.Time) error {
	for s.retention > 0 && len(s.closedSegments) > 0 && now.Sub(s.closedSegments[0].lastWrite) > s.retention {
		oldest, next := s.closedSegments[0], s.active.segment
		if len(s.closedSegments) > 1 {
			next = s.closedSegments[1]
		}
		if next.size == 0 && next.firstSequence == s.active.firstSequence {
			return nil
		}
		if now.Sub(s.readFirstTime(next)) <= s.retention {
			return nil
		}
		if err := os.Remove(s.buildSegmentPath(oldest.firstSequence)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		s.closedSegments = s.closedSegments[1:]
		s.usage.removeSegment(oldest)
		s.pendingExpiry = Record{
			Stage: Expiry, ExpiredThrough: next.firstSequence - 1, Outcome: PastRetention, Message: fmt.Sprintf("older than the retention of %s", s.retention),
		}
	}
	return nil
}

// readFirstTime returns the time of a segment's first record or, if that is unreadable, of its last write.
func (s *segmentStore) readFirstTime(stored segment) time.Time {
	file, err := os.Open(s.buildSegmentPath(stored.firstSequence))
	if err != nil {
		return stored.lastWrite
	}
	defer file.Close()
	var line Line
	if header, err := io.ReadAll(io.LimitReader(file, lineHeaderBytes)); err != nil || !line.ParseHeader(header) {
		return stored.lastWrite
	}
	return line.Time
}
