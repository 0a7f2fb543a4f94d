package compatibility

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"sallyport.dev/sallyport/internal/audit"
	"sallyport.dev/sallyport/test/testenv"
)

const (
	releasedLogDirectory = "testdata/audit"
	releasedSegmentName  = "00000000000000000003.jsonl"
	// expiredRecordCount is the number of records that the release's retention removed from the start of the log.
	expiredRecordCount = 2
)

func readSegment(t *testing.T, directory string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(directory, releasedSegmentName))
	testenv.RequireNoError(t, err)
	return data
}

func copyReleasedLog(t *testing.T) (directory string) {
	t.Helper()
	directory = t.TempDir()
	testenv.RequireNoError(t, os.CopyFS(directory, os.DirFS(releasedLogDirectory)))
	return directory
}

// collectAnchors returns the audit IDs in the statuses of the released ToolInvocations.
func collectAnchors(t *testing.T) (anchors []audit.Anchor) {
	t.Helper()
	for _, object := range readReleasedObjects(t) {
		if id, _, _ := unstructured.NestedString(object.Object, "status", "auditID"); id != "" {
			anchors = append(anchors, audit.Anchor{ID: id, Source: object.GetName()})
		}
	}
	if len(anchors) == 0 {
		t.Fatal("no ToolInvocation in the fixture has an audit ID")
	}
	return anchors
}

func verifyDirectory(t *testing.T, directory string, anchors []audit.Anchor) *audit.Report {
	t.Helper()
	lines, err := audit.ReadFiles([]string{directory}, nil)
	testenv.RequireNoError(t, err)
	report, err := audit.VerifyChains(lines, anchors)
	testenv.RequireNoError(t, err)
	return report
}

// requireValidChain fails the test unless directory holds one valid chain of recordCount records that has all anchors.
func requireValidChain(t *testing.T, directory string, anchors []audit.Anchor, recordCount int) {
	t.Helper()
	report := verifyDirectory(t, directory, anchors)
	if len(report.Chains) != 1 {
		t.Fatalf("got %d chains, expected 1", len(report.Chains))
	}
	chain := report.Chains[0]
	if !report.Valid || report.Anchors != len(anchors) || chain.Records != uint64(recordCount) {
		t.Fatalf("got the report %+v and the chain %+v, expected a valid chain of %d records with %d anchors", report, chain, recordCount, len(anchors))
	}
	if len(chain.Findings) != 1 || chain.Findings[0].Kind != audit.Expired || chain.Findings[0].Last != expiredRecordCount {
		t.Errorf("got the findings %+v, expected only that %d records expired", chain.Findings, expiredRecordCount)
	}
}

func TestReleasedAuditLogVerifies(t *testing.T) {
	released, anchors := readSegment(t, releasedLogDirectory), collectAnchors(t)
	requireValidChain(t, releasedLogDirectory, anchors, bytes.Count(released, []byte("\n")))

	directory := t.TempDir()
	edited := bytes.Replace(released, []byte("ada@"), []byte("eve@"), 1)
	testenv.RequireNoError(t, os.WriteFile(filepath.Join(directory, releasedSegmentName), edited, 0o600))
	if verifyDirectory(t, directory, anchors).Valid {
		t.Error("control: an edited copy of the log passed verification")
	}
}

func TestEveryReleasedAuditRecordIsDecodedWithAllItsKeys(t *testing.T) {
	stages := sets.New[audit.Stage]()
	for text := range bytes.Lines(readSegment(t, releasedLogDirectory)) {
		var line audit.Line
		if !line.ParseHeader(text) {
			t.Fatalf("failed to parse the header of %s", text)
		}
		entry, err := line.DecodeEntry()
		testenv.RequireNoError(t, err)
		stages.Insert(entry.Stage)
		encoded, err := json.Marshal(entry, audit.JSONOptions)
		testenv.RequireNoError(t, err)
		if lost := findLostFields(t, jsontext.Value(text), jsontext.Value(encoded)); len(lost) > 0 {
			t.Errorf("record %d loses keys: %q", line.Sequence, lost)
		}
	}
	expected := sets.New(audit.Proposal, audit.Decision, audit.Preview, audit.Approval, audit.Execution, audit.Request, audit.Expiry)
	if !stages.Equal(expected) {
		t.Errorf("got the stages %v, expected %v", sets.List(stages), sets.List(expected))
	}
}

func TestWriterContinuesTheReleasedChain(t *testing.T) {
	directory, released := copyReleasedLog(t), readSegment(t, releasedLogDirectory)
	// With no retention, the result does not depend on the fixture's age.
	log, err := audit.Open(audit.Options{Replica: "gateway-0", Dir: directory, Key: []byte("test key"), MaxBytes: 8 << 30})
	testenv.RequireNoError(t, err)
	arguments := log.MaskArguments([]byte(`{"pin":"0000"}`), []string{"pin"})
	head, err := log.AppendSynced(audit.Record{Stage: audit.Proposal, Namespace: "team", Workspace: "clerk", Arguments: arguments})
	testenv.RequireNoError(t, errors.Join(err, log.Close()))

	requireValidChain(t, directory, append(collectAnchors(t), audit.Anchor{ID: head}), bytes.Count(released, []byte("\n"))+1)
	if !bytes.HasPrefix(readSegment(t, directory), released) {
		t.Error("the writer modified the released records")
	}
	if !bytes.Contains(released, arguments) {
		t.Errorf("the released log lacks %s, so equal sensitive values no longer have equal digests", arguments)
	}
}
