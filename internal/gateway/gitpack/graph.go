// Package gitpack reads the commits of Git packs, within fixed limits, to prove that one commit descends from another.
// It computes each object ID from the object's content, so a proof is valid even for a pack from an untrusted source.
package gitpack

import (
	"bytes"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/format/packfile"
)

const (
	// MaxPackBytes is the most that ReadPack reads of one pack.
	MaxPackBytes = 2 << 20
	// MaxCommitBytes bounds the inflated commits and commit deltas of all the packs of one Graph.
	MaxCommitBytes = 8 << 20
	// commitOverhead is charged for each commit in addition to its size, for its entries in the maps.
	commitOverhead = 256
	// maxSkippedBytes bounds the other objects of one pack, which are inflated only to find their end.
	maxSkippedBytes = 32 << 20
	// maxVisitedEdges bounds the parent links that all the searches of one Graph follow.
	maxVisitedEdges = 500_000
)

// ErrTooLarge reports that a pack exceeds one of the limits before its last commit.
var ErrTooLarge = errors.New("the commits exceed the limit of 2 MiB packed or 8 MiB inflated")

// ErrSearchLimit reports that the searches of a Graph exceed maxVisitedEdges.
var ErrSearchLimit = errors.New("the search exceeds the limit of 500,000 parent links; push fewer refs at a time")

// Graph maps commits to their parents. Object IDs are in lowercase hexadecimal.
type Graph struct {
	parents          map[string][]string
	idLength         int
	commitBytes      int64
	visitedEdgeCount int
	reserve          func(size int64) error
}

// NewGraph returns an empty Graph for object IDs of idLength digits: 64 for SHA-256, and otherwise SHA-1.
// The Graph calls reserve before it allocates size bytes, and stops reading if that fails.
func NewGraph(idLength int, reserve func(size int64) error) *Graph {
	return &Graph{parents: map[string][]string{}, idLength: idLength, reserve: reserve}
}

// FindAncestor reports whether ancestor is reachable from tip. If it is not, boundary lists the reachable commits
// whose parents are unknown. It fails with ErrSearchLimit, or with the error of ctx.
func (g *Graph) FindAncestor(ctx context.Context, tip, ancestor string) (found bool, boundary []string, err error) {
	visited := map[string]bool{tip: true}
	for queue := []string{tip}; len(queue) > 0; queue = queue[1:] {
		if queue[0] == ancestor {
			return true, nil, nil
		}
		if err := ctx.Err(); err != nil {
			return false, nil, err
		}
		parents, known := g.parents[queue[0]]
		if g.visitedEdgeCount += len(parents); g.visitedEdgeCount > maxVisitedEdges {
			return false, nil, ErrSearchLimit
		}
		if !known {
			boundary = append(boundary, queue[0])
		}
		for _, parent := range parents {
			if !visited[parent] {
				visited[parent], queue = true, append(queue, parent)
			}
		}
	}
	return false, boundary, nil
}

// ReadPack adds the commits of pack. Git writes them contiguously, so it stops at the first other object after a commit.
// It ignores a delta whose base is not an earlier commit of the pack. After an error, the commits read so far stay valid.
func (g *Graph) ReadPack(pack io.Reader) error {
	limited := &io.LimitedReader{R: pack, N: MaxPackBytes}
	reader := &packReader{graph: g, scanner: packfile.NewScanner(limited), byOffset: map[int64][]byte{}, byID: map[string][]byte{}}
	err := reader.readObjects()
	if err != nil && limited.N == 0 {
		return ErrTooLarge
	}
	return err
}

// chargeBytes counts size bytes against MaxCommitBytes, and reserves them.
func (g *Graph) chargeBytes(size uint64) error {
	if size > MaxCommitBytes || g.commitBytes+int64(size)+commitOverhead > MaxCommitBytes {
		return ErrTooLarge
	}
	g.commitBytes += int64(size) + commitOverhead
	return g.reserve(int64(size) + commitOverhead)
}

// addCommit records the parents of commit and returns its ID. As in Git, only the lines that directly follow the
// tree line are parents.
func (g *Graph) addCommit(commit []byte) string {
	hash := sha1.New()
	if g.idLength == 2*sha256.Size {
		hash = sha256.New()
	}
	fmt.Fprintf(hash, "commit %d\x00", len(commit))
	hash.Write(commit)
	id := hex.EncodeToString(hash.Sum(nil))

	var parents []string
	_, rest, ok := g.cutIDLine(commit, "tree ")
	for ok {
		var parent string
		if parent, rest, ok = g.cutIDLine(rest, "parent "); ok {
			parents = append(parents, parent)
		}
	}
	g.parents[id] = parents
	return id
}

// cutIDLine parses a line of prefix and an object ID at the start of text.
func (g *Graph) cutIDLine(text []byte, prefix string) (id string, rest []byte, ok bool) {
	text, ok = bytes.CutPrefix(text, []byte(prefix))
	if !ok || len(text) <= g.idLength || text[g.idLength] != '\n' {
		return "", nil, false
	}
	decoded, err := hex.AppendDecode(nil, text[:g.idLength])
	return hex.EncodeToString(decoded), text[g.idLength+1:], err == nil
}

// packReader reads one pack. It retains the commits, since later ones may be deltas against them.
type packReader struct {
	graph        *Graph
	scanner      *packfile.Scanner
	byOffset     map[int64][]byte
	byID         map[string][]byte
	skippedBytes int64
}

func (r *packReader) readObjects() error {
	_, objectCount, err := r.scanner.Header()
	if err != nil {
		return fmt.Errorf("failed to read the pack header: %w", err)
	}
	for index := range objectCount {
		header, err := r.scanner.NextObjectHeader()
		if err != nil {
			return fmt.Errorf("failed to read the header of object %d: %w", index, err)
		}
		switch base := r.findBase(header); {
		case header.Type == plumbing.CommitObject || base != nil:
			err = r.readCommit(header, base)
		case len(r.byID) > 0 && !header.Type.IsDelta():
			return nil
		default:
			err = r.skipObject(header)
		}
		if err != nil {
			return fmt.Errorf("failed to read object %d: %w", index, err)
		}
	}
	return nil
}

// findBase returns the commit that the object is a delta against, or nil.
func (r *packReader) findBase(header *packfile.ObjectHeader) []byte {
	switch header.Type {
	case plumbing.OFSDeltaObject:
		return r.byOffset[header.OffsetReference]
	case plumbing.REFDeltaObject:
		return r.byID[header.Reference.String()]
	}
	return nil
}

// readCommit reads the current object, which is a commit, or a delta against base if that is not nil.
// The scanner fails if an object inflates to more than header.Length.
func (r *packReader) readCommit(header *packfile.ObjectHeader, base []byte) error {
	if err := r.graph.chargeBytes(uint64(header.Length)); err != nil {
		return err
	}
	content := bytes.NewBuffer(make([]byte, 0, header.Length))
	if _, _, err := r.scanner.NextObject(content); err != nil {
		return err
	}
	commit := content.Bytes()
	if base != nil {
		var err error
		if commit, err = r.applyDelta(base, commit); err != nil {
			return err
		}
	}
	r.byOffset[header.Offset], r.byID[r.graph.addCommit(commit)] = commit, commit
	return nil
}

// applyDelta charges for the size of the result, which is the delta's second varint, before it builds the result.
func (r *packReader) applyDelta(base, delta []byte) ([]byte, error) {
	_, baseSizeLength := binary.Uvarint(delta)
	if baseSizeLength <= 0 {
		return nil, packfile.ErrInvalidDelta
	}
	resultSize, resultSizeLength := binary.Uvarint(delta[baseSizeLength:])
	if resultSizeLength <= 0 {
		return nil, packfile.ErrInvalidDelta
	}
	if err := r.graph.chargeBytes(resultSize); err != nil {
		return nil, err
	}
	return packfile.PatchDelta(base, delta)
}

func (r *packReader) skipObject(header *packfile.ObjectHeader) error {
	if header.Length < 0 || header.Length > maxSkippedBytes-r.skippedBytes {
		return ErrTooLarge
	}
	r.skippedBytes += header.Length + commitOverhead
	_, _, err := r.scanner.NextObject(io.Discard)
	return err
}
