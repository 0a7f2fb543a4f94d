package pattern

import (
	"errors"
	"reflect"
	"regexp"
	"runtime"
	"strings"
	"testing"
)

const tagPattern = `^[\p{L}\p{Z}\p{N}_.:/=+\-@]{1,128}$`

func readLiveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestEstimateCoversRetainedMemory(t *testing.T) {
	for _, source := range []string{
		tagPattern, `^\p{L}{1,490}$`, `^[a-z]+$`, `^\p{L}+$`, `(?i)^[a-z0-9-]{1,63}$`, `^(?:abcdefghij){1000}$`, `^(a|b|cd|ef)*$`, `^.{0,40}$`,
	} {
		t.Run(source, func(t *testing.T) {
			copies, before := make([]*Pattern, 20), readLiveHeap()
			for index := range copies {
				var err error
				if copies[index], err = Compile(source); err != nil {
					t.Fatal(err)
				}
			}
			if retained := (readLiveHeap() - before) / len(copies); retained > copies[0].Bytes() {
				t.Errorf("the pattern retains %d bytes, and the estimate is %d", retained, copies[0].Bytes())
			}
		})
	}
}

func TestCostlyPatternIsRejected(t *testing.T) {
	for name, source := range map[string]string{
		"repeats":         "(?:" + strings.Repeat("a", 100) + "){1000}",
		"Unicode classes": strings.Repeat(`\pL`, 1000),
		"folded ranges":   "(?i)" + strings.Repeat(`[B-\x{1e900}]`, 5),
		"capture groups":  strings.Repeat("(a?)", 1000),
		"length":          strings.Repeat("a", 100_000),
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := Compile(source); !errors.Is(err, ErrTooCostly) {
				t.Errorf("got %v, expected ErrTooCostly", err)
			}
		})
	}
}

func TestMatchCostFollowsActiveInstructions(t *testing.T) {
	const textLength = 1_000_000
	for source, expected := range map[string]struct{ low, high int }{
		tagPattern:       {128, 2000},
		`^.{0,1000}$`:    {1000, 20_000},
		`^[a-z]*$`:       {textLength, 10 * textLength},
		`^a*a{1000}$`:    {1000 * textLength, 1100 * textLength},
		`[a-z]{1000}end`: {1000 * textLength, 1100 * textLength},
	} {
		t.Run(source, func(t *testing.T) {
			compiled, err := Compile(source)
			if err != nil {
				t.Fatal(err)
			}
			if cost := compiled.EstimateMatchCost(textLength); cost < expected.low || cost > expected.high {
				t.Errorf("the cost is %d, expected %d to %d", cost, expected.low, expected.high)
			}
		})
	}
}

func FuzzPatternMatchesLikeRegexp(f *testing.F) {
	for _, source := range []string{tagPattern, `^(\pL)+|b(c)`, `(?i)\pL{2}$`, `\Q\pL{`, `|\pL`, `(^\pL)*`, `*`, `^[^\x00-\x{10FFFF}]a`} {
		f.Add(source, "Ab bc")
	}
	f.Fuzz(func(t *testing.T, source, text string) {
		compiled, err := Compile(source)
		if errors.Is(err, ErrTooCostly) {
			return
		}
		reference, referenceErr := regexp.Compile(source)
		if (err == nil) != (referenceErr == nil) {
			t.Fatalf("got error %v, expected %v", err, referenceErr)
		}
		if err != nil {
			return
		}
		if got, expected := compiled.FindAllStringSubmatch(text, -1), reference.FindAllStringSubmatch(text, -1); !reflect.DeepEqual(got, expected) {
			t.Errorf("got %q, expected %q", got, expected)
		}
	})
}
