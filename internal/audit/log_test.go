package audit

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/go-cmp/cmp"
	"k8s.io/utils/clock"
	clocktesting "k8s.io/utils/clock/testing"

	"sallyport.dev/sallyport/api/v1alpha1"
)

var sampleRecord = Record{
	Stage: Decision, CallID: "0199c1de-7a55-7d3e-8c11-5f0d6f1b2a90", Namespace: "team", Workspace: "coder",
	Subject: "ada@example.com", Requester: "system:serviceaccount:team:sallyport-ws-coder",
	Server: "fixtures", Tool: "test_fixture.list", Effect: v1alpha1.EffectRead, Arguments: []byte(`{"limit":9007199254740993}`),
	Decision: v1alpha1.Allow, Reason: v1alpha1.ReasonAllowed, Rule: "team/parser/read",
	Policies: []v1alpha1.PolicyVersion{{Name: "base", Version: "1"}}, Duration: time.Millisecond,
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func openLog(t testing.TB, options Options) *Log {
	t.Helper()
	options.Replica, options.Key = "gateway-0", []byte("key")
	log := must(Open(options))
	t.Cleanup(func() {
		if err := log.Close(); err != nil {
			t.Error(err)
		}
	})
	return log
}

func closeLog(t *testing.T, log *Log) {
	t.Helper()
	if err := log.Close(); err != nil {
		t.Fatal(err)
	}
}

func listSegmentFiles(dir string) []string {
	return must(filepath.Glob(filepath.Join(dir, "*"+SegmentSuffix)))
}

func readStoredLines(dir string) (all []byte) {
	for _, path := range listSegmentFiles(dir) {
		all = append(all, must(os.ReadFile(path))...)
	}
	return all
}

// requireValidChain fails the test unless each of lines contains the hash of its predecessor. It returns the entries
// and the audit ID of the last.
func requireValidChain(t *testing.T, lines []byte) (entries []Entry, lastID string) {
	t.Helper()
	for line := range bytes.Lines(lines) {
		var entry Entry
		if err := json.Unmarshal(line, &entry, JSONOptions); err != nil {
			t.Fatalf("%v in %s", err, line)
		}
		if n := len(entries); n > 0 && (entry.Previous != lastID || entry.Sequence != entries[n-1].Sequence+1) {
			t.Fatalf("the chain breaks at %s", line)
		}
		entries, lastID = append(entries, entry), ComputeID(bytes.TrimSuffix(line, []byte("\n")))
	}
	return entries, lastID
}

func TestBothSinksGetTheSameChain(t *testing.T) {
	dir, stdout := t.TempDir(), &bytes.Buffer{}
	clock := clocktesting.NewFakeClock(time.Date(2030, 1, 2, 3, 4, 5, 6, time.UTC))
	log := openLog(t, Options{Dir: dir, Stdout: stdout, Clock: clock})
	id := must(log.AppendSynced(sampleRecord, Record{Stage: Execution}))

	entries, lastID := requireValidChain(t, readStoredLines(dir))
	expected := Entry{Version: FormatVersion, Replica: "gateway-0", Time: clock.Now(), Sequence: 1, Record: sampleRecord, Retention: new(time.Duration)}
	if diff := cmp.Diff(expected, entries[0]); diff != "" {
		t.Error(diff)
	}
	if len(entries) != 2 || id != lastID || !bytes.Equal(stdout.Bytes(), readStoredLines(dir)) {
		t.Errorf("got the ID %s for\n%s\nand printed\n%s", id, readStoredLines(dir), stdout)
	}
}

func TestAgentTextCannotForgeALine(t *testing.T) {
	for _, arguments := range []string{
		"{\n\"a\":\r\n1}", `{"a":1,"a":2}`, "1}\n{\"audit\":1", "{\"a\":\"\xff\"}", "",
		strings.Repeat("[", 10000) + strings.Repeat("]", 10000),
	} {
		t.Run(fmt.Sprintf("%.20q", arguments), func(t *testing.T) {
			stdout := &bytes.Buffer{}
			must(openLog(t, Options{Stdout: stdout}).Append(Record{Stage: Proposal, Tool: "a\n\xff\"", Arguments: []byte(arguments)}))
			if entries, _ := requireValidChain(t, stdout.Bytes()); len(entries) != 1 || len(entries[0].Arguments) == 0 {
				t.Errorf("got %.200s, expected one record with arguments", stdout)
			}
		})
	}
}

func TestChainContinuesAfterACrash(t *testing.T) {
	for name, corrupt := range map[string]func(dir string) error{
		"nothing": func(string) error { return nil },
		"a partial line": func(dir string) error {
			return os.WriteFile(listSegmentFiles(dir)[0], append(readStoredLines(dir), `{"audit":1,"seq":3`...), 0o600)
		},
		"a new segment with only a partial line": func(dir string) error {
			return os.WriteFile((&segmentStore{dir: dir}).buildSegmentPath(3), []byte(`{"aud`), 0o600)
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			first := openLog(t, Options{Dir: dir})
			must(first.Append(sampleRecord, sampleRecord))
			closeLog(t, first)
			if err := corrupt(dir); err != nil {
				t.Fatal(err)
			}
			must(openLog(t, Options{Dir: dir}).Append(sampleRecord))
			if entries, _ := requireValidChain(t, readStoredLines(dir)); len(entries) != 3 {
				t.Errorf("got %d records, expected 3", len(entries))
			}
		})
	}
}

// limitedWriter accepts only remainingBytes more bytes.
type limitedWriter struct {
	bytes.Buffer
	remainingBytes int
}

func (s *limitedWriter) Write(p []byte) (int, error) {
	n, _ := s.Buffer.Write(p[:min(len(p), s.remainingBytes)])
	if s.remainingBytes -= n; n < len(p) {
		return n, io.ErrShortWrite
	}
	return n, nil
}

func TestFailedWriteToStdoutIsAnErrorAndLeavesNoGap(t *testing.T) {
	dir, stdout := t.TempDir(), &limitedWriter{remainingBytes: 30}
	log := openLog(t, Options{Dir: dir, Stdout: stdout})
	for range 3 {
		if id, err := log.Append(sampleRecord); !errors.Is(err, io.ErrShortWrite) || id != "" {
			t.Fatalf("got the ID %q and error %v, expected no ID and a short write", id, err)
		}
	}
	stdout.remainingBytes = 1 << 20
	id := must(log.Append(sampleRecord))
	if _, lastID := requireValidChain(t, stdout.Bytes()); lastID != id || !bytes.Equal(stdout.Bytes(), readStoredLines(dir)) {
		t.Errorf("printed\n%s\nbut stored\n%s", stdout, readStoredLines(dir))
	}
}

func TestConcurrentAppendsFormOneChainAcrossSegments(t *testing.T) {
	dir := t.TempDir()
	log := openLog(t, Options{Dir: dir, MaxBytes: 1 << 20})
	var writers sync.WaitGroup
	for range 8 {
		writers.Go(func() {
			for range 25 {
				must(log.Append(sampleRecord, sampleRecord))
				must(log.AppendSynced(sampleRecord))
			}
		})
	}
	writers.Wait()
	if entries, _ := requireValidChain(t, readStoredLines(dir)); len(entries) != 600 || len(listSegmentFiles(dir)) < 3 {
		t.Errorf("got %d records in %d segments", len(entries), len(listSegmentFiles(dir)))
	}
}

func TestExpiryIsRecordedInTheChain(t *testing.T) {
	const recordCount, expectedKept = 200, 100
	clock, dir := clocktesting.NewFakeClock(time.Now()), t.TempDir()
	log := openLog(t, Options{Dir: dir, Retention: expectedKept * time.Hour, Clock: clockWithoutTicks{clock}})
	for range recordCount {
		clock.Step(time.Hour)
		must(log.Append(sampleRecord))
	}
	if err := log.enforceRetention(); err != nil {
		t.Fatal(err)
	}
	entries, _ := requireValidChain(t, readStoredLines(dir))
	expiry := entries[len(entries)-1]
	if expiry.Stage != Expiry || expiry.ExpiredThrough+1 != entries[0].Sequence || !strings.Contains(expiry.Message, "retention") {
		t.Errorf("the log starts at %d and ends with %+v", entries[0].Sequence, expiry)
	}
	if kept := len(entries) - 1; kept < expectedKept || kept > expectedKept*5/4 {
		t.Errorf("kept %d records, expected %d or a few more", kept, expectedKept)
	}
}

func TestClosedLogRejectsAppends(t *testing.T) {
	log := openLog(t, Options{Stdout: io.Discard})
	must(log.Append(sampleRecord))
	closeLog(t, log)
	if _, err := log.Append(sampleRecord); !errors.Is(err, errClosed) {
		t.Errorf("got %v, expected %v", err, errClosed)
	}
}

func TestMaskHidesSensitiveValuesOnly(t *testing.T) {
	log, sensitive := openLog(t, Options{Stdout: io.Discard}), []string{"password"}
	digest := string(log.appendHMAC(nil, []byte(`"hunter2"`)))
	for arguments, expected := range map[string]string{
		`{"n":9007199254740993, "password" : "hunter2" ,"z":{"password":1}}`: `{"n":9007199254740993, "password" : ` + digest + ` ,"z":{"password":1}}`,
		`{"pass\u0077ord":"hunter2","PASSWORD":"hunter2"}`:                   `{"pass\u0077ord":` + digest + `,"PASSWORD":` + digest + `}`,
		`{"user":"ada"}`: `{"user":"ada"}`,
	} {
		t.Run(arguments, func(t *testing.T) {
			if got := string(log.MaskArguments([]byte(arguments), sensitive)); got != expected {
				t.Errorf("got %s, expected %s", got, expected)
			}
		})
	}
	for _, malformed := range []string{`{"password":"hunter2"`, `[{"password":"hunter2"}]`, `{}{"password":"hunter2"}`, `{password:"hunter2"}`} {
		t.Run(malformed, func(t *testing.T) {
			if got := string(log.MaskArguments([]byte(malformed), sensitive)); strings.Contains(got, "hunter2") {
				t.Errorf("the masked arguments %s contain the secret", got)
			}
		})
	}
	if other := (&Log{key: []byte("other")}).appendHMAC(nil, []byte(`"hunter2"`)); string(other) == digest {
		t.Error("the digest does not depend on the key")
	}
}

func BenchmarkAppendARead(b *testing.B) {
	log := openLog(b, Options{Dir: b.TempDir(), Stdout: io.Discard, MaxBytes: 256 << 20})
	b.ReportAllocs()
	for b.Loop() {
		must(log.Append(sampleRecord, sampleRecord, sampleRecord))
	}
}

// clockWithoutTicks has a ticker that never fires, so that the test decides when maintenance runs.
type clockWithoutTicks struct{ *clocktesting.FakeClock }

func (clockWithoutTicks) NewTicker(d time.Duration) clock.Ticker {
	return clocktesting.NewFakeClock(time.Time{}).NewTicker(d)
}
