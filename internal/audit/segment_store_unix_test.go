//go:build unix

package audit

import (
	"bytes"
	"errors"
	"syscall"
	"testing"
)

func TestFullDiskIsAnErrorAndLeavesTheChainValid(t *testing.T) {
	dir, stdout := t.TempDir(), &bytes.Buffer{}
	log := openLog(t, Options{Dir: dir, Stdout: stdout})
	must(log.Append(sampleRecord))

	// The kernel then accepts part of a write and rejects the rest, as it does when a disk fills.
	var original syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_FSIZE, &original); err != nil {
		t.Fatal(err)
	}
	limitErr := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 1500, Max: original.Max})
	_, appendErr := log.Append(sampleRecord, sampleRecord, sampleRecord)
	if err := errors.Join(limitErr, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &original)); err != nil {
		t.Fatal(err)
	}
	if !errors.Is(appendErr, syscall.EFBIG) {
		t.Fatalf("got %v, expected EFBIG", appendErr)
	}

	must(log.Append(sampleRecord))
	if entries, _ := requireValidChain(t, readStoredLines(dir)); len(entries) != 2 || !bytes.Equal(stdout.Bytes(), readStoredLines(dir)) {
		t.Errorf("stored\n%s\nand printed\n%s", readStoredLines(dir), stdout)
	}
}
