package harness

import (
	"bytes"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/go-json-experiment/json"

	"sallyport.dev/sallyport/internal/audit"
)

// AuditBuffer collects the audit records that the in-process gateways write to standard output.
type AuditBuffer struct {
	// DiskFull makes each write fail.
	DiskFull atomic.Bool

	mu    sync.Mutex
	lines bytes.Buffer
}

func (b *AuditBuffer) Write(data []byte) (int, error) {
	if b.DiskFull.Load() {
		return 0, syscall.ENOSPC
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.lines.Write(data)
}

func (b *AuditBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.lines.String()
}

// FormatStages returns the stages of the records with callID, in order and separated by spaces.
func (b *AuditBuffer) FormatStages(callID string) string {
	var stages []string
	for line := range strings.Lines(b.String()) {
		var entry audit.Entry
		if json.Unmarshal([]byte(line), &entry, audit.JSONOptions) == nil && entry.CallID == callID {
			stages = append(stages, string(entry.Stage))
		}
	}
	return strings.Join(stages, " ")
}
