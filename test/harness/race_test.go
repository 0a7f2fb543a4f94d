package harness

import (
	"os"
	"strings"
	"testing"

	"sallyport.dev/sallyport/test/testenv"
)

func TestStopFailsAfterARaceReport(t *testing.T) {
	const report = "WARNING: DATA RACE"
	for name, hasReport := range map[string]bool{"with a report": true, "without a report": false} {
		t.Run(name, func(t *testing.T) {
			h, err := startHarness(func(*Harness) error { return nil })
			testenv.RequireNoError(t, err)
			if hasReport {
				logPath := strings.TrimPrefix(formatRaceVariable(h.Dir), "GORACE=log_path=")
				testenv.RequireNoError(t, os.WriteFile(logPath+".123", []byte(report), 0o600))
			}
			if err := h.Stop(); (err != nil) != hasReport || hasReport && !strings.Contains(err.Error(), report) {
				t.Errorf("Stop returned %v, expected an error that quotes the report: %t", err, hasReport)
			}
		})
	}
}
