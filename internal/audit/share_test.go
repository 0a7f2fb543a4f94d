package audit

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	clocktesting "k8s.io/utils/clock/testing"
)

const (
	testMaxBytes  = 4 << 20
	testRetention = 90 * 24 * time.Hour
)

// volumeFixture is a log on a small volume, with a clock that the test advances.
type volumeFixture struct {
	log     *Log
	t       *testing.T
	options Options
	clock   *clocktesting.FakeClock
}

func newVolumeFixture(t *testing.T) *volumeFixture {
	t.Helper()
	f := &volumeFixture{t: t, clock: clocktesting.NewFakeClock(time.Now())}
	f.options = Options{Dir: t.TempDir(), MaxBytes: testMaxBytes, Retention: testRetention, Clock: clockWithoutTicks{f.clock}}
	f.log = openLog(t, f.options)
	return f
}

// recordProposal records a call as the gateway does.
func (f *volumeFixture) recordProposal(namespace, workspace string, argumentBytes int) error {
	if err := f.log.CheckWorkspaceQuota(namespace, workspace); err != nil {
		return err
	}
	_, err := f.log.Append(newProposal(namespace, workspace, argumentBytes))
	return err
}

func newProposal(namespace, workspace string, argumentBytes int) Record {
	return Record{Stage: Proposal, Namespace: namespace, Workspace: workspace, Arguments: fmt.Appendf(nil, "%q", strings.Repeat("a", argumentBytes))}
}

// writeUntilDenied makes large calls for each workspace in turn, until all are denied or twice the volume has been written.
func (f *volumeFixture) writeUntilDenied(namespace string, workspaces ...string) {
	const callBytes = 8 << 10
	for written, previous := 0, -1; written > previous && written < 2*testMaxBytes; {
		previous = written
		for _, workspace := range workspaces {
			if f.recordProposal(namespace, workspace, callBytes) == nil {
				written += callBytes
			}
		}
	}
}

func (f *volumeFixture) advanceClock(duration time.Duration) {
	f.t.Helper()
	f.clock.Step(duration)
	if err := f.log.enforceRetention(); err != nil {
		f.t.Fatal(err)
	}
}

func (f *volumeFixture) requireError(namespace, workspace string, expected error) {
	f.t.Helper()
	if err := f.recordProposal(namespace, workspace, 10); !errors.Is(err, expected) {
		f.t.Fatalf("a call of %s/%s returned %v, expected %v", namespace, workspace, err, expected)
	}
}

func TestFullVolumeDeniesTheLargestWritersAndDeletesNothing(t *testing.T) {
	f := newVolumeFixture(t)
	f.requireError("team", "quiet", nil)
	for range 3 {
		f.writeUntilDenied("team", "a", "b", "c", "d")
		f.advanceClock(24 * time.Hour)
	}
	stored := readStoredLines(f.options.Dir)
	if entries, _ := requireValidChain(t, stored); entries[0].Sequence != 1 || len(stored) > testMaxBytes {
		t.Fatalf("the log starts at record %d and has %d bytes, expected record 1 and at most %d", entries[0].Sequence, len(stored), testMaxBytes)
	}
	f.requireError("team", "a", ErrShareExhausted)
	f.requireError("team", "quiet", nil)
	f.requireError("team", "new", nil)

	// An invocation that a user applies reaches the log without CheckWorkspaceQuota.
	if _, err := f.log.Append(newProposal("team", "a", 10)); !errors.Is(err, ErrShareExhausted) {
		t.Errorf("a new proposal returned %v, expected %v", err, ErrShareExhausted)
	}
	if _, err := f.log.Append(Record{Stage: Execution, Namespace: "team", Workspace: "a"}); err != nil {
		t.Errorf("the outcome of a running call was not recorded: %v", err)
	}

	f.advanceClock(testRetention)
	f.requireError("team", "a", nil)
}

func TestNamespaceCannotFillTheVolumeWithManyWorkspaces(t *testing.T) {
	f := newVolumeFixture(t)
	for index := range 50 {
		f.writeUntilDenied("hostile", fmt.Sprint("workspace-", index))
	}
	f.requireError("hostile", "new", ErrShareExhausted)
	for range 100 {
		f.requireError("team", "quiet", nil)
	}
}

func TestSharesSurviveARestart(t *testing.T) {
	f := newVolumeFixture(t)
	f.requireError("team", "quiet", nil)
	f.writeUntilDenied("team", "a")
	closeLog(t, f.log)
	f.log = openLog(t, f.options)
	// The stored records are read in the background.
	_ = wait.PollUntilContextTimeout(t.Context(), time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		return f.log.CheckWorkspaceQuota("team", "a") != nil, nil
	})
	f.requireError("team", "a", ErrShareExhausted)
	f.requireError("team", "quiet", nil)
}

func TestLoweredMaxBytesDeletesNothingAndRecordsTheDenial(t *testing.T) {
	f := newVolumeFixture(t)
	f.writeUntilDenied("team", "a")
	closeLog(t, f.log)
	f.options.MaxBytes = int64(len(readStoredLines(f.options.Dir))) - 1
	f.log = openLog(t, f.options)
	f.advanceClock(time.Hour)
	for range 3 {
		f.requireError("team", "new", ErrShareExhausted)
	}
	entries, _ := requireValidChain(t, readStoredLines(f.options.Dir))
	last, previous := entries[len(entries)-1], entries[len(entries)-2]
	if entries[0].Sequence != 1 || !last.IsShareDenial() || last.Workspace != "new" || previous.Workspace == "new" {
		t.Errorf("the log starts at record %d and ends with %+v, expected record 1 and one denial", entries[0].Sequence, last.Record)
	}
}
