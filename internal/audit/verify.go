package audit

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// maxFindings bounds the memory for verifying a badly corrupted chain.
const maxFindings = 1000

// Finding is an irregularity in a range of records.
type Finding struct {
	Kind FindingKind `json:"kind"`
	// First and Last are sequence numbers. An Unanchored finding has none.
	First  uint64 `json:"first,omitzero"`
	Last   uint64 `json:"last,omitzero"`
	Detail string `json:"detail"`
}

// FindingKind classifies a Finding.
type FindingKind string

// The kinds of finding. All except Expired fail the verification.
const (
	Edited     FindingKind = "Edited"
	Damaged    FindingKind = "Damaged"
	Dropped    FindingKind = "Dropped"
	Reordered  FindingKind = "Reordered"
	Repeated   FindingKind = "Repeated"
	Unanchored FindingKind = "Unanchored"
	Expired    FindingKind = "Expired"
)

var findingDetails = map[FindingKind]string{
	Edited:    "the next record contains a different hash, so one of the two was modified",
	Damaged:   "the line is truncated, or contains more than one JSON value",
	Dropped:   "missing, and no Expiry record accounts for it",
	Reordered: "found after a later record",
	Repeated:  "the chain already has a record with this sequence number",
	Expired:   "removed by the retention, as an Expiry record says",
}

// Anchor is an audit ID that is stored outside the log. Since each record contains the hash of its predecessor, an
// anchor authenticates its record and all earlier ones.
type Anchor struct {
	ID string
	// Source says where the ID is stored, for messages.
	Source string
	// NotBefore is a lower bound on the time of the anchor's record, or zero if none is known.
	NotBefore time.Time
}

// Chain is the verification result for one hash chain of one replica.
type Chain struct {
	Replica  string    `json:"replica"`
	Records  uint64    `json:"records"`
	From     time.Time `json:"from"`
	To       time.Time `json:"to"`
	Last     uint64    `json:"last"`
	Head     string    `json:"head"`
	Findings []Finding `json:"findings,omitzero"`
	// AnchoredThrough is the sequence number of the last record that an anchor authenticates.
	AnchoredThrough uint64 `json:"anchoredThrough"`

	head, lastText []byte
	expiredThrough uint64
	// anchoredExpiry is what expiredThrough was at the last anchor.
	anchoredExpiry uint64
	// gapEnds holds the record after each gap, by sequence number.
	gapEnds map[uint64]gapEnd
}

// Report is the result of a verification.
type Report struct {
	Valid  bool     `json:"sound"`
	Chains []*Chain `json:"chains"`
	// Anchors and ExpiredAnchors count the anchors whose records were found, and have expired.
	Anchors        int       `json:"anchors"`
	ExpiredAnchors int       `json:"expiredAnchors"`
	Findings       []Finding `json:"findings,omitzero"`
}

// VerifyChains checks that each record in lines contains the hash of its predecessor, and that the record of each of
// anchors exists. Its memory does not grow with the log.
//
// A missing record counts as expired if it is past the retention that the log stated when the next record was written,
// or past one of retentions, which are the gateways' current settings and must come from outside the log.
// An anchor without a record counts as expired only if it is past one of retentions, since the whole log may be forged.
func VerifyChains(lines Lines, anchors []Anchor, retentions ...time.Duration) (*Report, error) {
	unmatched := make(map[string]Anchor, len(anchors))
	for _, anchor := range anchors {
		unmatched[anchor.ID] = anchor
	}
	report, current := &Report{}, map[string]*Chain{}
	var id []byte
	for line, err := range lines {
		if err != nil {
			return nil, err
		}
		chain := current[string(line.replica)]
		// A replica without a volume starts a chain each time that it starts.
		if chain == nil || line.Sequence == 1 && line.Time.After(chain.To) {
			chain = &Chain{Replica: string(line.replica), From: line.Time, gapEnds: map[uint64]gapEnd{}}
			current[chain.Replica], report.Chains = chain, append(report.Chains, chain)
		}
		id = appendID(id[:0], line.Text)
		chain.addLine(line, id)
		if _, anchored := unmatched[string(id)]; anchored {
			delete(unmatched, string(id))
			report.Anchors++
			chain.AnchoredThrough, chain.anchoredExpiry = max(chain.AnchoredThrough, line.Sequence), chain.expiredThrough
		}
	}
	report.finalizeFindings(unmatched, retentions)
	return report, nil
}

func (c *Chain) addLine(line *Line, id []byte) {
	c.Records++
	switch {
	case line.Sequence <= c.Last:
		c.addOutOfOrder(line.Sequence)
		return
	case line.Sequence > c.Last+1:
		c.addFinding(Dropped, c.Last+1, line.Sequence-1)
		if len(c.gapEnds) < maxFindings {
			c.gapEnds[line.Sequence] = newGapEnd(line)
		}
	case !bytes.Equal(line.previous, c.head):
		c.addFinding(Edited, max(c.Last, 1), max(c.Last, 1))
	}
	c.Last, c.To, c.head = line.Sequence, line.Time, append(c.head[:0], id...)
	c.lastText = append(c.lastText[:0], line.Text...)
	if string(line.stage) == string(Expiry) {
		if entry, err := line.DecodeEntry(); err == nil {
			c.expiredThrough = max(c.expiredThrough, entry.ExpiredThrough)
		}
	}
}

// addOutOfOrder handles a record that follows one with a higher or equal sequence number. If the record was reported as
// Dropped, it becomes Reordered; otherwise it is Repeated.
func (c *Chain) addOutOfOrder(sequence uint64) {
	i := slices.IndexFunc(c.Findings, func(f Finding) bool { return f.Kind == Dropped && f.First <= sequence && sequence <= f.Last })
	if i < 0 {
		c.addFinding(Repeated, sequence, sequence)
		return
	}
	gap := c.Findings[i]
	c.Findings = slices.Delete(c.Findings, i, i+1)
	c.addFinding(Reordered, sequence, sequence)
	c.addFinding(Dropped, gap.First, sequence-1)
	c.addFinding(Dropped, sequence+1, gap.Last)
}

// addFinding reports the records from first to last as kind, and merges adjacent ranges.
func (c *Chain) addFinding(kind FindingKind, first, last uint64) {
	if first > last {
		return
	}
	if i := slices.IndexFunc(c.Findings, func(f Finding) bool { return f.Kind == kind && f.Last+1 == first }); i >= 0 {
		c.Findings[i].Last = last
	} else if len(c.Findings) < maxFindings {
		c.Findings = append(c.Findings, Finding{kind, first, last, findingDetails[kind]})
	}
}

// finalizeFindings classifies the gaps and the unmatched anchors after the last line, and sets r.Valid.
func (r *Report) finalizeFindings(unmatched map[string]Anchor, retentions []time.Duration) {
	r.Valid = true
	now := time.Now()
	var expiredUntil time.Time
	for _, chain := range r.Chains {
		chain.Head = string(chain.head)
		// No record contains the hash of the last one, so its syntax is checked instead.
		if !jsontext.Value(chain.lastText).IsValid(JSONOptions) {
			chain.addFinding(Damaged, chain.Last, chain.Last)
		}
		overflowed := len(chain.Findings) == maxFindings
		chain.classifyGaps(now, retentions)
		r.Valid = r.Valid && !overflowed && !slices.ContainsFunc(chain.Findings, func(f Finding) bool { return f.Kind != Expired })
		if chain.expiredThrough > 0 && chain.From.After(expiredUntil) {
			expiredUntil = chain.From
		}
	}
	slices.SortStableFunc(r.Chains, func(a, b *Chain) int { return cmp.Compare(a.Replica, b.Replica) })
	for _, id := range slices.Sorted(maps.Keys(unmatched)) {
		anchor := unmatched[id]
		detail := fmt.Sprintf("%s holds the audit ID %s, which no record has", anchor.Source, id)
		if !anchor.NotBefore.IsZero() && anchor.NotBefore.Before(expiredUntil) {
			if isPastRetention(now.Sub(anchor.NotBefore), retentions) {
				r.ExpiredAnchors++
				continue
			}
			detail += "; if it expired under a retention that no replica reported, pass that as --retention"
		}
		r.Valid = false
		r.Findings = append(r.Findings, Finding{Kind: Unanchored, Detail: detail})
	}
}
