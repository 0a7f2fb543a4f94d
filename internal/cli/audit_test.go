package cli

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/audit"
	"sallyport.dev/sallyport/test/testenv"
)

// writeAuditLog writes records as a replica would, and returns the file's path.
func writeAuditLog(t *testing.T, records ...audit.Record) string {
	t.Helper()
	var lines strings.Builder
	log, err := audit.Open(audit.Options{Replica: "gateway-0", Stdout: &lines, Key: []byte("key")})
	testenv.RequireNoError(t, err)
	_, err = log.Append(records...)
	testenv.RequireNoError(t, err)
	return writeTempFile(t, "audit.jsonl", lines.String())
}

func writeSampleAuditLog(t *testing.T) string {
	t.Helper()
	buildRecord := func(call string, record audit.Record) audit.Record {
		record.CallID, record.Namespace, record.Workspace, record.Tool = call, "team", "clerk", "orders."+call
		return record
	}
	return writeAuditLog(t,
		buildRecord("delete", audit.Record{Stage: audit.Proposal, Subject: "ada@example.com", Arguments: fmt.Appendf(nil, `{"note":"%sEND"}`, strings.Repeat("a ", 200))}),
		buildRecord("get", audit.Record{Stage: audit.Proposal, Arguments: []byte("{\"a\":\"\u202e\u009b\xff\",\"a\":\"\\u001b[2J\"}")}),
		buildRecord("get", audit.Record{Stage: audit.Decision, Decision: v1alpha1.Deny, Reason: v1alpha1.ReasonUnexpectedArguments, Message: "twice\x1b[2J"}),
		buildRecord("delete", audit.Record{Stage: audit.Decision, Decision: v1alpha1.RequireApproval, Invocation: "clerk-1"}),
		buildRecord("delete", audit.Record{Stage: audit.Approval, Approver: "grace", Outcome: "Approve"}),
		buildRecord("delete", audit.Record{Stage: audit.Execution, Outcome: "Succeeded"}))
}

func TestAuditFiltersRecordsAndShowsThemAsText(t *testing.T) {
	file := writeSampleAuditLog(t)
	readLog := func(t *testing.T, flags ...string) commandResult {
		return runCLI(t, "", append([]string{"audit", "-f", file}, flags...)...)
	}
	readLog(t).expectOutput(t, 0, "by grace", `\u202e\u009b`, "more characters)").expectNoOutput(t, "\x1b", "\u202e", "\u009b", "END")
	readLog(t, "-o", "yaml").expectOutput(t, 0, "approver: grace").expectNoOutput(t, "\x1b", "\u202e", "\u009b")
	readLog(t, "--verdict", "deny", "--since", "1d").expectOutput(t, 0, "UNEXPECTED_ARGUMENTS").expectNoOutput(t, "orders.delete")
	readLog(t, "--tool", "orders.delete", "--tail", "1").expectOutput(t, 0, "Succeeded").expectNoOutput(t, "grace")
	for _, flag := range []string{"--namespace=other", "--workspace=other", "--until=2020-01-01", "--since=2999-01-01T00:00:00Z"} {
		t.Run(flag, func(t *testing.T) {
			readLog(t, flag).expectOutput(t, 0, "No record matches")
		})
	}
	readLog(t, "--verdict", "Denied").expectOutput(t, 2, "invalid decision")
	readLog(t, "--since", "yesterday").expectOutput(t, 2, "must be an age")
	runCLI(t, "", "audit", "-f", manifestsPath).expectOutput(t, 2, "contains no audit record")
}

func TestAuditShowPrintsFullCallHistory(t *testing.T) {
	file := writeSampleAuditLog(t)
	for _, call := range []string{"delete", "clerk-1"} {
		t.Run(call, func(t *testing.T) {
			runCLI(t, "", "audit", "show", call, "-f", file).
				expectOutput(t, 0, "ada@example.com", "clerk-1", "END", "RequireApproval", "by grace", "Succeeded").expectNoOutput(t, "orders.get")
		})
	}
	stored, err := os.ReadFile(file)
	testenv.RequireNoError(t, err)
	runCLI(t, string(stored), "audit", "show", "delete", "-f", "-").expectOutput(t, 0, "END", "Succeeded")
	runCLI(t, "", "audit", "show", "other", "-f", file).expectOutput(t, 2, "no record")
}

func TestAnExportVerifiesUntilItIsEdited(t *testing.T) {
	file := writeSampleAuditLog(t)
	export := runCLI(t, "", "audit", "-f", file, "-o", "json").expectOutput(t, 0).out
	if stored, _ := os.ReadFile(file); export != string(stored) {
		t.Fatalf("the export differs from what was stored:\n%s", export)
	}
	verify := func(text string, flags ...string) commandResult {
		return runCLI(t, text, append([]string{"audit", "verify", "-f", "-"}, flags...)...)
	}
	lines := strings.Split(strings.TrimSpace(export), "\n")
	head := audit.ComputeID([]byte(lines[5]))
	verify(export).expectOutput(t, 0, "Verified: 6 records", head, "no anchor covers")
	verify(export, "--anchor", head).expectOutput(t, 0, "1 anchor found").expectNoOutput(t, "no anchor covers")
	verify(strings.Replace(export, "grace", "frank", 1)).expectOutput(t, 1, "Edited: record 5 of gateway-0", "VERIFICATION FAILED")
	verify(strings.Join(lines[:5], "\n"), "--anchor", head, "-o", "json").expectOutput(t, 1, `"sound":false`, "Unanchored")
	verify(export, "--anchor", "").expectOutput(t, 2, "an audit ID is")
	verify("").expectOutput(t, 2, "no record")
}
