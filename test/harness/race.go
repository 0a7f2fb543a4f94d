package harness

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// detectsRaces says whether the programs are built with the race detector. It is true if the test binary is.
var detectsRaces bool

const raceReportPrefix = "race-report"

// formatRaceVariable returns the environment variable that makes a program write its race reports to directory.
// The race runtime appends the process ID to the path, so a restart overwrites no report.
func formatRaceVariable(directory string) string {
	return "GORACE=log_path=" + filepath.Join(directory, raceReportPrefix)
}

// checkRaceReports returns an error that quotes each race report in directory, or nil if there is none.
func checkRaceReports(directory string) error {
	paths, err := filepath.Glob(filepath.Join(directory, raceReportPrefix+".*"))
	for _, path := range paths {
		report, readErr := os.ReadFile(path)
		err = errors.Join(err, readErr, fmt.Errorf("a program reported a data race:\n%s", report))
	}
	return err
}
