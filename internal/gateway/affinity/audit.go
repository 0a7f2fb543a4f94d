package affinity

import (
	"sync/atomic"
	"time"
)

// auditFailureTTL is how long a failed append counts. A replica with no workspaces appends nothing, so it could
// otherwise never become healthy again.
const auditFailureTTL = 30 * time.Second

// AuditMonitor tracks whether the audit log can be written. A replica denies every call while it cannot.
type AuditMonitor struct{ failedAt atomic.Pointer[time.Time] }

// RecordAppend records the result of an append to the audit log.
func (m *AuditMonitor) RecordAppend(err error) {
	if err != nil {
		m.failedAt.Store(new(time.Now()))
	} else if m.failedAt.Load() != nil {
		m.failedAt.Store(nil)
	}
}

// IsFailing reports whether the latest append failed, within auditFailureTTL.
func (m *AuditMonitor) IsFailing() bool {
	failedAt := m.failedAt.Load()
	return failedAt != nil && time.Since(*failedAt) < auditFailureTTL
}
