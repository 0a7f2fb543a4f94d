package audit

import (
	"cmp"
	"slices"
	"time"
)

// maxClockSkew is how far the verifier's clock may be behind a gateway's.
const maxClockSkew = 5 * time.Minute

const (
	removedEarlyDetail = "an Expiry record accounts for it, but the next record is within the retention; " +
		"if the retention has been lowered, pass it as --retention"
	unanchoredExpiryDetail = "the Expiry record that accounts for it follows the last anchor, so anyone could have appended it; " +
		"pass a later --anchor, or the log's --retention"
)

// gapEnd is the first record after a gap. It is at least as recent as every missing record, and cannot be changed
// without breaking the chain.
type gapEnd struct {
	time time.Time
	// retention is nil in a record of release 0.1, whose gateway also removed recent records.
	retention *time.Duration
}

func newGapEnd(line *Line) gapEnd {
	end := gapEnd{time: line.Time, retention: new(time.Duration)}
	if entry, err := line.DecodeEntry(); err == nil {
		end.retention = entry.Retention
	}
	return end
}

// isExpired reports whether the record is older than its own retention, or than one of configured.
func (e gapEnd) isExpired(now time.Time, configured []time.Duration) bool {
	if e.retention != nil {
		configured = append(slices.Clip(configured), *e.retention)
	}
	return isPastRetention(now.Sub(e.time), configured)
}

// isPastRetention reports whether age exceeds one of the positive retentions, allowing for clock skew.
func isPastRetention(age time.Duration, retentions []time.Duration) bool {
	return slices.ContainsFunc(retentions, func(retention time.Duration) bool {
		return retention > 0 && age >= retention-min(maxClockSkew, retention/segmentsPerLimit)
	})
}

// classifyGaps splits from each gap the part that the retention removed.
func (c *Chain) classifyGaps(now time.Time, retentions []time.Duration) {
	found := c.Findings
	c.Findings = nil
	for _, f := range found {
		if f.Kind == Dropped {
			through, detail := c.findExpiredThrough(f, now, retentions)
			c.addFinding(Expired, f.First, min(f.Last, through))
			f.First, f.Detail = max(f.First, through+1), cmp.Or(detail, f.Detail)
		}
		if f.First <= f.Last {
			c.Findings = append(c.Findings, f)
		}
	}
	slices.SortStableFunc(c.Findings, func(a, b Finding) int { return cmp.Compare(a.First, b.First) })
}

// findExpiredThrough returns the last sequence number for which an Expiry record is credible in gap and, if one was
// not, the reason.
func (c *Chain) findExpiredThrough(gap Finding, now time.Time, retentions []time.Duration) (through uint64, detail string) {
	end, hasEnd := c.gapEnds[gap.Last+1]
	isExpired := hasEnd && end.isExpired(now, retentions)
	switch {
	case gap.Last > c.expiredThrough:
		return c.expiredThrough, "" // The rest of the gap fails the verification.
	case !isExpired && (!hasEnd || end.retention != nil):
		return 0, removedEarlyDetail
	// The retention removes only the oldest records, so a gap between anchored records always needs an anchored Expiry record.
	case gap.Last < c.AnchoredThrough && (!isExpired || gap.First > 1):
		return c.anchoredExpiry, unanchoredExpiryDetail
	}
	return c.expiredThrough, ""
}
