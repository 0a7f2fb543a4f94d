package audit

import (
	"bytes"
	"errors"
	"hash/maphash"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"
)

// writerID is the hash of a namespace and a workspace, or of a namespace alone. A hash keeps the memory of many
// short-lived workspaces small.
type writerID uint64

var writerSeed = maphash.MakeSeed()

func hashWriter(namespace, workspace string) writerID {
	return writerID(maphash.Comparable(writerSeed, [2]string{namespace, workspace}))
}

// usage counts the bytes that each workspace and namespace has on the volume. It is safe for concurrent use.
type usage struct {
	mu         sync.Mutex
	totalBytes int64
	byWriter   map[writerID]int64
	// bySegment is keyed by a segment's first sequence number.
	bySegment map[uint64]map[writerID]int64
	// lastDenial is when a workspace's denial was last recorded.
	lastDenial map[writerID]time.Time
}

// newUsage starts with the total size of segments. attributeSegments then assigns it to writers.
func newUsage(segments []segment) *usage {
	u := &usage{byWriter: map[writerID]int64{}, bySegment: map[uint64]map[writerID]int64{}, lastDenial: map[writerID]time.Time{}}
	for _, stored := range segments {
		u.totalBytes += stored.size
		u.bySegment[stored.firstSequence] = map[writerID]int64{}
	}
	return u
}

// addBytes counts size bytes that were appended to the segment first.
func (u *usage) addBytes(first uint64, namespace, workspace string, size int64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.totalBytes += size
	if u.bySegment[first] == nil {
		u.bySegment[first] = map[writerID]int64{}
	}
	u.attributeBytes(first, namespace, workspace, size)
}

// attributeBytes does nothing if the segment has been removed. The caller holds u.mu.
func (u *usage) attributeBytes(first uint64, namespace, workspace string, size int64) {
	writers := u.bySegment[first]
	if writers == nil || workspace == "" {
		return
	}
	for _, writer := range [...]writerID{hashWriter(namespace, workspace), hashWriter(namespace, "")} {
		writers[writer] += size
		u.byWriter[writer] += size
	}
}

func (u *usage) removeSegment(removed segment) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.totalBytes -= removed.size
	for writer, size := range u.bySegment[removed.firstSequence] {
		if u.byWriter[writer] -= size; u.byWriter[writer] == 0 {
			delete(u.byWriter, writer)
			delete(u.lastDenial, writer)
		}
	}
	delete(u.bySegment, removed.firstSequence)
}

// attributeSegments reads the segments of earlier processes, newest first, until stop is closed. It runs in the
// background because a full volume takes too long to read at startup.
func (s *segmentStore) attributeSegments(segments []segment, stop <-chan struct{}) (err error) {
	for _, stored := range slices.Backward(segments) {
		select {
		case <-stop:
			return err
		default:
			err = errors.Join(err, s.attributeSegment(stored))
		}
	}
	return err
}

func (s *segmentStore) attributeSegment(stored segment) error {
	file, err := os.Open(s.buildSegmentPath(stored.firstSequence))
	if errors.Is(err, fs.ErrNotExist) {
		return nil // It has just expired.
	}
	if err != nil {
		return err
	}
	defer file.Close()
	scanner := NewScanner(io.LimitReader(file, stored.size))
	for scanner.Scan() {
		// Quotes in the strings before these members are escaped, so the first match is the record's own member.
		_, rest, _ := bytes.Cut(scanner.Bytes(), []byte(`,"namespace":"`))
		namespace, rest, _ := bytes.Cut(rest, []byte(`","workspace":"`))
		workspace, _, _ := bytes.Cut(rest, []byte(`"`))
		s.usage.mu.Lock()
		s.usage.attributeBytes(stored.firstSequence, string(namespace), string(workspace), int64(len(scanner.Bytes())+1))
		s.usage.mu.Unlock()
	}
	return scanner.Err()
}
