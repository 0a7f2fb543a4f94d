package certrotation

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// rotation is the state machine that replaces a certificate without failing any client whose CA bundle is less than
// one overlap old:
//
//	phase             in use   trusted            ends
//	Stable            Current  Current            startRotation
//	TrustingNext      Current  Current, Next      one overlap after it was published
//	TrustingPrevious  Current  Previous, Current  one overlap after it was published
//
// It is used for Sallyport's two CAs and for the externally issued webhook certificate.
type rotation struct {
	Current certificate `json:"signer"`
	Next    certificate `json:"next,omitzero"`
	// Previous is the CA of the certificate that Current replaced, in PEM.
	Previous string          `json:"previous,omitzero"`
	Overlap  metav1.Duration `json:"overlap,omitzero"`
	// Published is when the bundle of the current phase had been written to its consumers. It is zero until then.
	Published time.Time `json:"published,omitzero"`
}

// startRotation begins a rotation to next, and abandons any earlier Next.
func (r *rotation) startRotation(next certificate, overlap time.Duration) {
	*r = rotation{Current: r.Current, Next: next, Previous: r.Previous, Overlap: metav1.Duration{Duration: overlap}}
}

// promoteNext puts Next in use immediately, and keeps trusting the CA of the certificate that it replaces.
func (r *rotation) promoteNext() {
	*r = rotation{Current: r.Next, Previous: r.Current.getTrustAnchor(), Overlap: r.Overlap}
}

// advanceIfDue enters the next phase if the overlap of the current one has elapsed at now.
func (r *rotation) advanceIfDue(now time.Time) {
	switch {
	case !r.isDue(now):
	case r.hasNext():
		r.promoteNext()
	default:
		*r = rotation{Current: r.Current}
	}
}

// markPublished starts the overlap of the current phase at now, unless it has already started.
func (r *rotation) markPublished(now time.Time) {
	if r.isInProgress() && r.Published.IsZero() {
		r.Published = now.UTC()
	}
}

// buildBundle returns the trusted CAs in PEM. They are ordered oldest first, so that promoteNext does not change the bundle.
func (r *rotation) buildBundle() string {
	return r.Previous + r.Current.getTrustAnchor() + r.Next.getTrustAnchor()
}

// describePhase returns the name of the current phase, for logs.
func (r *rotation) describePhase() string {
	switch {
	case r.hasNext():
		return "TrustingNext"
	case r.isInProgress():
		return "TrustingPrevious"
	}
	return "Stable"
}

func (r *rotation) hasNext() bool { return r.Next != certificate{} }

func (r *rotation) isInProgress() bool { return r.hasNext() || r.Previous != "" }

func (r *rotation) isDue(now time.Time) bool {
	return !r.Published.IsZero() && !now.Before(r.getDueTime())
}

func (r *rotation) getDueTime() time.Time { return r.Published.Add(r.Overlap.Duration) }
