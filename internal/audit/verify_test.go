package audit

import (
	"bytes"
	"cmp"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	clocktesting "k8s.io/utils/clock/testing"
	"pgregory.net/rapid"
)

func init() { _ = flag.Set("rapid.seed", "1") }

// buildChain returns the lines of a valid chain, and its head as an anchor.
func buildChain(t *testing.T, records int) ([]string, []Anchor) {
	t.Helper()
	var out strings.Builder
	log := openLog(t, Options{Stdout: &out})
	var head string
	for range records {
		head = must(log.Append(sampleRecord))
	}
	return slices.Collect(strings.Lines(out.String())), []Anchor{{ID: head, Source: "the test"}}
}

func verifyLines(lines []string, anchors []Anchor) *Report {
	return must(VerifyChains(ScanLines(strings.NewReader(strings.Join(lines, ""))), anchors))
}

func formatFindings(report *Report) string {
	var found []string
	for _, chain := range report.Chains {
		for _, f := range chain.Findings {
			found = append(found, fmt.Sprintf("%s %d-%d", f.Kind, f.First, f.Last))
		}
	}
	for _, f := range report.Findings {
		found = append(found, string(f.Kind))
	}
	return strings.Join(found, ", ")
}

func TestVerifyClassifiesEachModification(t *testing.T) {
	lines, anchors := buildChain(t, 10)
	edited := func(i int) []string {
		return slices.Concat(lines[:i], []string{strings.Replace(lines[i], "ada@", "eve@", 1)}, lines[i+1:])
	}
	for expected, changed := range map[string][]string{
		"":              lines,
		"Edited 4-4":    edited(3),
		"Unanchored":    edited(9),
		"Dropped 4-6":   slices.Concat(lines[:3], lines[6:]),
		"Dropped 1-2":   lines[2:],
		"Dropped 5-5":   slices.Concat(lines[:4], []string{"garbage\n"}, lines[5:]),
		"Reordered 4-4": slices.Concat(lines[:3], lines[4:5], lines[3:4], lines[5:]),
		"Reordered 1-3": slices.Concat(lines[3:], lines[:3]),
		"Repeated 3-3":  slices.Concat(lines[:5], lines[2:3], lines[5:]),
	} {
		t.Run(cmp.Or(expected, "unmodified"), func(t *testing.T) {
			if report := verifyLines(changed, anchors); formatFindings(report) != expected || report.Valid != (expected == "") {
				t.Errorf("got %q and valid %t, expected %q", formatFindings(report), report.Valid, expected)
			}
		})
	}
	complete := strings.Join(lines, "")
	for name, damaged := range map[string]string{"truncated last line": complete[:len(complete)-10], "carriage returns": strings.ReplaceAll(complete, "\n", "\r")} {
		t.Run(name, func(t *testing.T) {
			if report := verifyLines([]string{damaged}, nil); report.Valid || !strings.HasPrefix(formatFindings(report), "Damaged") {
				t.Errorf("with a last line that is not a complete record: %q", formatFindings(report))
			}
		})
	}
	if truncated := lines[:7]; !verifyLines(truncated, nil).Valid || verifyLines(truncated, anchors).Valid {
		t.Error("an anchor, and only an anchor, must reveal that the log was truncated")
	}
}

func TestAnyChangeToAnAnchoredChainIsFound(t *testing.T) {
	lines, anchors := buildChain(t, 12)
	rapid.Check(t, func(t *rapid.T) {
		changed := slices.Clone(lines)
		i, j := rapid.IntRange(0, 11).Draw(t, "line"), rapid.IntRange(0, 11).Draw(t, "other")
		switch rapid.IntRange(0, 3).Draw(t, "change") {
		case 0:
			text := []byte(changed[i])
			text[rapid.IntRange(0, len(text)-2).Draw(t, "byte")] ^= byte(rapid.IntRange(1, 255).Draw(t, "bits"))
			changed[i] = string(text)
		case 1:
			changed = slices.Delete(changed, i, i+1)
		case 2:
			changed[i], changed[j] = changed[j], changed[i]
		case 3:
			changed = slices.Insert(changed, j, lines[i])
		}
		if report := verifyLines(changed, anchors); report.Valid != slices.Equal(changed, lines) {
			t.Fatalf("valid is %t, with findings %q", report.Valid, formatFindings(report))
		}
	})
}

func TestVerifyDistinguishesExpiryFromTampering(t *testing.T) {
	clock, dir := clocktesting.NewFakeClock(time.Now().Add(-200*time.Hour)), t.TempDir()
	log := openLog(t, Options{Dir: dir, Retention: 100 * time.Hour, Clock: clockWithoutTicks{clock}})
	var anchors []Anchor
	for range 200 {
		clock.Step(time.Hour)
		anchors = append(anchors, Anchor{ID: must(log.Append(sampleRecord)), NotBefore: clock.Now()})
	}
	if err := log.enforceRetention(); err != nil {
		t.Fatal(err)
	}
	verify := func() *Report { return must(VerifyChains(must(ReadFiles([]string{dir}, nil)), anchors, 100*time.Hour)) }
	report := verify()
	expired := fmt.Sprint("Expired 1-", report.ExpiredAnchors)
	if !report.Valid || formatFindings(report) != expired || report.Anchors+report.ExpiredAnchors != 200 {
		t.Fatalf("after expiry: %q, %+v", formatFindings(report), report)
	}
	if err := os.Remove(listSegmentFiles(dir)[0]); err != nil {
		t.Fatal(err)
	}
	if report = verify(); report.Valid || !strings.HasPrefix(formatFindings(report), expired+", Dropped") {
		t.Errorf("with one more segment removed: %q", formatFindings(report))
	}
}

func TestAppendedExpiryRecordDoesNotHideAnAnchoredGap(t *testing.T) {
	var out strings.Builder
	log := openLog(t, Options{Stdout: &out, Retention: time.Hour, Clock: clocktesting.NewFakeClock(time.Now().Add(-2 * time.Hour))})
	before := []Anchor{{ID: must(log.Append(slices.Repeat([]Record{sampleRecord}, 10)...))}}
	after := []Anchor{{ID: must(log.Append(Record{Stage: Expiry, ExpiredThrough: 5}))}}
	lines := slices.Delete(slices.Collect(strings.Lines(out.String())), 4, 5)
	if report := verifyLines(lines, before); report.Valid || formatFindings(report) != "Dropped 5-5" {
		t.Errorf("with no anchor for the Expiry record: %q", formatFindings(report))
	}
	if report := verifyLines(lines, after); !report.Valid || formatFindings(report) != "Expired 5-5" {
		t.Errorf("with an anchor for it: %q", formatFindings(report))
	}
}

func TestVerifyReadsCollectedLogs(t *testing.T) {
	first, anchors := buildChain(t, 3)
	afterRestart, later := buildChain(t, 2)
	collected := bytes.NewBufferString("\ufeff")
	for _, line := range slices.Concat(first, afterRestart) {
		fmt.Fprintf(collected, "[pod/gateway-0/gateway] 2030-01-01T00:00:00Z %s\r\n", strings.TrimSpace(line))
		fmt.Fprintf(collected, `{"level":"info","msg":%q}`+"\n", line)
	}
	report := must(VerifyChains(must(ReadFiles([]string{"-"}, collected)), append(anchors, later...)))
	if !report.Valid || len(report.Chains) != 2 || report.Anchors != 2 {
		t.Errorf("got %q, %+v", formatFindings(report), report)
	}
}

func TestMergeKeepsEveryLineInOrderOfTime(t *testing.T) {
	lines, _ := buildChain(t, 30)
	rapid.Check(t, func(t *rapid.T) {
		parts := make([]string, rapid.IntRange(1, 6).Draw(t, "streams"))
		for _, line := range lines {
			parts[rapid.IntRange(0, len(parts)-1).Draw(t, "stream")] += line
		}
		var streams []Lines
		for _, part := range parts {
			streams = append(streams, ScanLines(strings.NewReader(part)))
		}
		if report := must(VerifyChains(MergeByTime(streams...), nil)); !report.Valid || report.Chains[0].Records != 30 {
			t.Fatal(formatFindings(report))
		}
	})
}
