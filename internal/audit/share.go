package audit

import (
	"crypto/rand"
	"errors"
	"time"

	"sallyport.dev/sallyport/api/v1alpha1"
)

// A share is proportional to the free space. As the volume fills, the largest writers are denied first and the others
// continue. A single workspace can use a quarter of the volume, and a single namespace eight ninths.
const (
	freeBytesPerWorkspaceByte = 3
	namespaceBytesPerFreeByte = 8
)

const (
	denialRecordInterval = 10 * time.Minute
	// Denials are recorded until the log exceeds MaxBytes by 1/denialReserveDivisor, so that a full log reports itself.
	denialReserveDivisor = 32
)

// ErrShareExhausted is the denial of a workspace that has exceeded its quota of the log.
var ErrShareExhausted = errors.New("the workspace or its namespace has exceeded its quota of the gateway's audit log; " +
	"it is denied until records expire, or an administrator raises gateway.audit.maxBytes")

// CheckWorkspaceQuota returns ErrShareExhausted if a request of workspace must be denied before it is read, and therefore
// without a record of its own. It records one such denial per denialRecordInterval.
func (l *Log) CheckWorkspaceQuota(namespace, workspace string) error {
	if l.store == nil || l.store.maxBytes == 0 {
		return nil
	}
	u, writer := l.store.usage, hashWriter(namespace, workspace)
	u.mu.Lock()
	freeBytes := l.store.maxBytes - u.totalBytes
	if u.byWriter[writer]*freeBytesPerWorkspaceByte < freeBytes && u.byWriter[hashWriter(namespace, "")]/namespaceBytesPerFreeByte < freeBytes {
		u.mu.Unlock()
		return nil
	}
	now := l.clock.Now()
	recordsDenial := now.Sub(u.lastDenial[writer]) >= denialRecordInterval && freeBytes > -l.store.maxBytes/denialReserveDivisor
	if recordsDenial {
		u.lastDenial[writer] = now
	}
	u.mu.Unlock()
	if recordsDenial {
		_, _ = l.Append(Record{ // The request is denied either way.
			Stage: Decision, CallID: rand.Text(), Namespace: namespace, Workspace: workspace,
			Decision: v1alpha1.Deny, Reason: v1alpha1.ReasonLimitExceeded, Message: ErrShareExhausted.Error(),
		})
	}
	return ErrShareExhausted
}

// checkProposalQuota applies CheckWorkspaceQuota to records that start a call, since an invocation that a user applies
// passes no other check. The later records of an admitted call are always written.
func (l *Log) checkProposalQuota(records []Record) error {
	if len(records) == 0 || records[0].Stage != Proposal || records[0].Workspace == "" {
		return nil
	}
	return l.CheckWorkspaceQuota(records[0].Namespace, records[0].Workspace)
}

// IsShareDenial reports whether CheckWorkspaceQuota wrote the record.
func (r *Record) IsShareDenial() bool {
	return r.Stage == Decision && r.Message == ErrShareExhausted.Error()
}
