package audit

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	clocktesting "k8s.io/utils/clock/testing"
)

func computeAnchor(line string) Anchor { return Anchor{ID: ComputeID([]byte(strings.TrimSpace(line)))} }

// appendForgedExpiry appends what anyone who can write the log can: a well-formed, correctly chained Expiry record.
func appendForgedExpiry(lines []string, through uint64, extraMembers string) []string {
	var last Line
	last.ParseHeader([]byte(lines[len(lines)-1]))
	return append(slices.Clip(lines), fmt.Sprintf(
		`{"audit":1,"replica":"gateway-0","time":"2100-01-01T00:00:00Z","seq":%d,"prev":%q,"stage":"Expiry","outcome":"PastRetention","expiredThrough":%d%s}`+"\n",
		last.Sequence+1, computeAnchor(lines[len(lines)-1]).ID, through, extraMembers))
}

func TestAppendedExpiryRecordDoesNotHideRemovedLeadingRecords(t *testing.T) {
	for _, test := range []struct {
		name                  string
		age, retention        time.Duration
		configuredRetention   time.Duration
		extraMembers, finding string
	}{
		{name: "within the retention", age: 24 * time.Hour, retention: testRetention, finding: "Dropped 1-5"},
		{name: "false retention in the Expiry record", age: 24 * time.Hour, retention: testRetention, extraMembers: `,"retentionNanos":1`, finding: "Dropped 1-5"},
		{name: "unlimited retention", age: 24 * time.Hour, finding: "Dropped 1-5"},
		{name: "past the retention", age: testRetention, retention: testRetention, finding: "Expired 1-5"},
		{name: "past a lowered retention", age: 24 * time.Hour, retention: testRetention, configuredRetention: time.Hour, finding: "Expired 1-5"},
	} {
		var output strings.Builder
		log := openLog(t, Options{Stdout: &output, Retention: test.retention, Clock: clocktesting.NewFakeClock(time.Now().Add(-test.age))})
		must(log.Append(slices.Repeat([]Record{sampleRecord}, 10)...))
		lines := appendForgedExpiry(slices.Collect(strings.Lines(output.String()))[5:], 5, test.extraMembers)
		// A gateway that restarts continues the chain after the forged record, and so anchors it.
		for name, anchors := range map[string][]Anchor{"no anchor": nil, "earlier anchor": {computeAnchor(lines[4])}, "later anchor": {computeAnchor(lines[5])}} {
			t.Run(test.name+"/"+name, func(t *testing.T) {
				report := must(VerifyChains(ScanLines(strings.NewReader(strings.Join(lines, ""))), anchors, test.configuredRetention))
				if formatFindings(report) != test.finding || report.Valid != strings.HasPrefix(test.finding, "Expired") {
					t.Errorf("got %q and valid %t, expected %q", formatFindings(report), report.Valid, test.finding)
				}
			})
		}
	}
}

func TestForgedLogDoesNotHideAMissingRecentAnchor(t *testing.T) {
	for _, test := range []struct {
		name                           string
		anchorAge, configuredRetention time.Duration
		isValid                        bool
	}{
		{name: "within the retention", anchorAge: time.Hour, configuredRetention: testRetention},
		{name: "no configured retention", anchorAge: time.Hour},
		{name: "past the retention", anchorAge: testRetention, configuredRetention: testRetention, isValid: true},
	} {
		t.Run(test.name, func(t *testing.T) {
			forged := fmt.Sprintf(`{"audit":1,"replica":"gateway-0","time":%q,"seq":1,"prev":"","stage":"Expiry","expiredThrough":1,"retentionNanos":1}`,
				time.Now().UTC().Format(time.RFC3339Nano))
			// A restarted gateway reports the forged record as its head.
			anchors := []Anchor{computeAnchor(forged), {ID: ComputeID([]byte("removed")), NotBefore: time.Now().Add(-test.anchorAge)}}
			report := must(VerifyChains(ScanLines(strings.NewReader(forged+"\n")), anchors, test.configuredRetention))
			if report.Anchors != 1 || report.Valid != test.isValid || (formatFindings(report) == "Unanchored") == test.isValid {
				t.Errorf("got %q, valid %t and %d anchors, expected valid %t and 1 anchor", formatFindings(report), report.Valid, report.Anchors, test.isValid)
			}
		})
	}
}

func TestIdleLogExpiresItsRecordsAndVerifies(t *testing.T) {
	const retention, hourCount = 32 * time.Hour, 40
	clock, dir := clocktesting.NewFakeClock(time.Now().Add(-hourCount*time.Hour)), t.TempDir()
	log := openLog(t, Options{Dir: dir, Retention: retention, Clock: clockWithoutTicks{clock}})
	must(log.Append(sampleRecord))
	for range hourCount {
		clock.Step(time.Hour)
		if err := log.enforceRetention(); err != nil {
			t.Fatal(err)
		}
	}
	if bytes.Contains(readStoredLines(dir), []byte(sampleRecord.CallID)) {
		t.Error("the record is still stored")
	}
	response := must(SendQuery(startServer(t, log)(), "gateway-0", Query{}))
	if report := must(VerifyChains(response.ReadLines(), nil)); !report.Valid || !strings.HasPrefix(formatFindings(report), "Expired 1-") || response.Retention != retention {
		t.Errorf("got %q, valid %t and the retention %s", formatFindings(report), report.Valid, response.Retention)
	}
}

// The files were written by the audit package of release 0.1, whose records state no retention.
func TestLogOfTheFirstReleaseOpensAndVerifies(t *testing.T) {
	for file, expected := range map[string]string{"expired-by-age.jsonl": "Expired 1-5", "expired-by-size.jsonl": "Expired 1-1"} {
		t.Run(file, func(t *testing.T) {
			stored, dir := must(os.ReadFile(filepath.Join("testdata", file))), t.TempDir()
			lines := slices.Collect(strings.Lines(string(stored)))
			head := []Anchor{computeAnchor(lines[len(lines)-1])}
			for _, anchors := range [][]Anchor{nil, head} {
				if report := verifyLines(lines, anchors); !report.Valid || formatFindings(report) != expected {
					t.Errorf("with %d anchors: got %q, expected %q", len(anchors), formatFindings(report), expected)
				}
			}
			if report := verifyLines(appendForgedExpiry(lines[len(lines)-3:], 8, ""), head); report.Valid {
				t.Errorf("a forged Expiry record after the anchor was accepted: %q", formatFindings(report))
			}

			if err := os.WriteFile((&segmentStore{dir: dir}).buildSegmentPath(uint64(12-len(lines))), stored, 0o600); err != nil {
				t.Fatal(err)
			}
			head = []Anchor{{ID: must(openLog(t, Options{Dir: dir, MaxBytes: testMaxBytes}).Append(sampleRecord))}}
			if report := must(VerifyChains(must(ReadFiles([]string{dir}, nil)), head)); !report.Valid || report.Chains[0].Last != 12 {
				t.Errorf("after an append: got %q, ending at record %d", formatFindings(report), report.Chains[0].Last)
			}
		})
	}
}
