package redact

import (
	"flag"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func init() { _ = flag.Set("rapid.seed", "1") }

func TestSamplingFindsWhatAFullSearchFinds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringMatching(`[ab]{0,20}`).Draw(t, "anchor")
		filler := rapid.StringMatching(`[abc]{0,60}`)
		data := filler.Draw(t, "before") + text[:rapid.SampledFrom([]int{len(text), len(text) / 2}).Draw(t, "kept")] + filler.Draw(t, "after")
		a := newAnchor(text)
		if got, expected := a.findIndex([]byte(data)), strings.Index(data, text); got != expected {
			t.Fatalf("findIndex returned %d, expected %d", got, expected)
		}
	})
}
