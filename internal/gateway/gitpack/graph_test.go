package gitpack

import (
	"bytes"
	"compress/zlib"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/format/packfile"
)

var rootID = strings.Repeat("1", 40)

func newCommit(message string, parents ...string) (id string, content []byte) {
	content = []byte("tree " + strings.Repeat("e", 40) + "\n")
	for _, parent := range parents {
		content = fmt.Appendf(content, "parent %s\n", parent)
	}
	content = append(content, "author a <a@example.com> 0 +0000\ncommitter a <a@example.com> 0 +0000\n\n"+message...)
	return plumbing.ComputeHash(plumbing.CommitObject, content).String(), content
}

// encodeObject encodes one pack entry. baseID is for a REFDeltaObject only.
func encodeObject(objectType plumbing.ObjectType, declaredSize int, baseID string, content []byte) []byte {
	entry := binary.AppendUvarint([]byte{0x80 | byte(objectType)<<4 | byte(declaredSize&0xf)}, uint64(declaredSize>>4))
	if baseID != "" {
		hash := plumbing.NewHash(baseID)
		entry = append(entry, hash[:]...)
	}
	buffer := bytes.NewBuffer(entry)
	compressor := zlib.NewWriter(buffer)
	_, _ = compressor.Write(content)
	_ = compressor.Close()
	return buffer.Bytes()
}

func encodeWhole(objectType plumbing.ObjectType, content []byte) []byte {
	return encodeObject(objectType, len(content), "", content)
}

func encodeDelta(baseID string, delta []byte) []byte {
	return encodeObject(plumbing.REFDeltaObject, len(delta), baseID, delta)
}

func encodePack(entries ...[]byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte("PACK\x00\x00\x00\x02"), uint32(len(entries))), slices.Concat(entries...)...)
}

func readGraph(pack []byte) (graph *Graph, reservedBytes int64, err error) {
	graph = NewGraph(40, func(size int64) error { reservedBytes += size; return nil })
	err = graph.ReadPack(bytes.NewReader(pack))
	return graph, reservedBytes, err
}

func TestFindAncestor(t *testing.T) {
	otherID := strings.Repeat("2", 40)
	firstID, first := newCommit("first", rootID)
	secondID, second := newCommit("second", firstID)
	mergeID, merge := newCommit("merge", otherID, firstID)
	forgedID, forged := newCommit("parent "+rootID+"\n", otherID)
	blob := encodeWhole(plumbing.BlobObject, []byte("blob"))
	commit := func(content []byte) []byte { return encodeWhole(plumbing.CommitObject, content) }
	for name, c := range map[string]struct {
		pack             []byte
		tip              string
		expectedBoundary []string
	}{
		"linear history":        {encodePack(commit(second), commit(first), blob), secondID, nil},
		"second parent":         {encodePack(commit(merge), commit(first)), mergeID, nil},
		"commits after blobs":   {encodePack(blob, commit(second), commit(first)), secondID, nil},
		"commit as a delta":     {encodePack(commit(second), encodeDelta(secondID, packfile.DiffDelta(second, first))), secondID, nil},
		"empty pack":            {encodePack(), secondID, []string{secondID}},
		"missing commit":        {encodePack(commit(second)), secondID, []string{firstID}},
		"unrelated commit":      {encodePack(commit(first)), otherID, []string{otherID}},
		"parent in the message": {encodePack(commit(forged)), forgedID, []string{otherID}},
		"commit text in a blob": {encodePack(encodeWhole(plumbing.BlobObject, first)), firstID, []string{firstID}},
		"external delta base":   {encodePack(encodeDelta(secondID, packfile.DiffDelta(second, first))), firstID, []string{firstID}},
	} {
		t.Run(name, func(t *testing.T) {
			graph, _, err := readGraph(c.pack)
			found, boundary, searchErr := graph.FindAncestor(t.Context(), c.tip, rootID)
			if err = errors.Join(err, searchErr); err != nil || found != (c.expectedBoundary == nil) || !slices.Equal(boundary, c.expectedBoundary) {
				t.Errorf("got found=%t, boundary %v, error %v; expected boundary %v", found, boundary, err, c.expectedBoundary)
			}
		})
	}
}

func TestFindAncestorIsBounded(t *testing.T) {
	const searchCount = 5
	tipID, tip := newCommit("wide", slices.Repeat([]string{rootID}, maxVisitedEdges/searchCount)...)
	graph, _, err := readGraph(encodePack(encodeWhole(plumbing.CommitObject, tip)))
	if err != nil {
		t.Fatal(err)
	}
	t.Run("by its context", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if _, _, err := graph.FindAncestor(ctx, rootID, tipID); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v, expected %v", err, context.Canceled)
		}
	})
	t.Run("by the edges of all searches", func(t *testing.T) {
		for index := range searchCount + 1 {
			found, _, err := graph.FindAncestor(t.Context(), tipID, rootID)
			if isOverLimit := index == searchCount; found == isOverLimit || errors.Is(err, ErrSearchLimit) != isOverLimit {
				t.Errorf("search %d: got found=%t, error %v", index, found, err)
			}
		}
	})
}

func TestReadPackEnforcesItsLimits(t *testing.T) {
	baseID, base := newCommit(strings.Repeat("x", 1<<16), rootID)
	// Each 0x80 instruction copies 64 KiB of the base.
	expandingDelta := append(binary.AppendUvarint(binary.AppendUvarint(nil, uint64(len(base))), 1<<30), bytes.Repeat([]byte{0x80}, 1<<14)...)
	incompressible := make([]byte, MaxPackBytes)
	_, _ = rand.Read(incompressible)
	for name, c := range map[string]struct {
		pack     []byte
		expected error
	}{
		"large commit":    {encodePack(encodeObject(plumbing.CommitObject, 1<<30, "", base)), ErrTooLarge},
		"many commits":    {encodePack(slices.Repeat([][]byte{encodeWhole(plumbing.CommitObject, nil)}, 40_000)...), ErrTooLarge},
		"expanding delta": {encodePack(encodeWhole(plumbing.CommitObject, base), encodeDelta(baseID, expandingDelta)), ErrTooLarge},
		"large blob":      {encodePack(encodeObject(plumbing.BlobObject, 1<<30, "", base)), ErrTooLarge},
		"long pack":       {encodePack(encodeWhole(plumbing.BlobObject, incompressible)), ErrTooLarge},
		"false size":      {encodePack(encodeObject(plumbing.CommitObject, 10, "", base)), packfile.ErrInflatedSizeMismatch},
	} {
		t.Run(name, func(t *testing.T) {
			if _, reservedBytes, err := readGraph(c.pack); !errors.Is(err, c.expected) || reservedBytes > MaxCommitBytes {
				t.Errorf("got %v after reserving %d bytes, expected %v", err, reservedBytes, c.expected)
			}
		})
	}
}

func TestReadPackStopsIfMemoryCannotBeReserved(t *testing.T) {
	errExhausted := errors.New("memory budget exhausted")
	_, commit := newCommit("first", rootID)
	graph := NewGraph(40, func(int64) error { return errExhausted })
	if err := graph.ReadPack(bytes.NewReader(encodePack(encodeWhole(plumbing.CommitObject, commit)))); !errors.Is(err, errExhausted) {
		t.Errorf("got %v, expected %v", err, errExhausted)
	}
}

// FuzzReadPack checks that no pack exceeds the memory limit, or gives a commit a parent that it does not have.
func FuzzReadPack(f *testing.F) {
	firstID, first := newCommit("first", rootID)
	secondID, second := newCommit("second", firstID)
	f.Add(encodePack(encodeWhole(plumbing.CommitObject, second), encodeDelta(secondID, packfile.DiffDelta(second, first))))
	f.Add(encodePack(encodeWhole(plumbing.TreeObject, nil), encodeWhole(plumbing.CommitObject, first)))
	f.Fuzz(func(t *testing.T, pack []byte) {
		graph, reservedBytes, _ := readGraph(pack)
		if found, _, _ := graph.FindAncestor(t.Context(), firstID, secondID); found || reservedBytes > MaxCommitBytes {
			t.Fatalf("got found=%t after reserving %d bytes", found, reservedBytes)
		}
	})
}
