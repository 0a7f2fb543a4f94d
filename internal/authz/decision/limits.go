package decision

import (
	"time"

	"sallyport.dev/sallyport/api/v1alpha1"
)

// checkLimits denies a call or request if rule has reached its maxWrites or callsPerMinute. It only reads the counters, so
// the caller that executes an allowed call must then increment them.
func checkLimits(in *Input, rule v1alpha1.RuleRef, ruleName string, limits v1alpha1.Limits, writes bool) *Result {
	if limit := limits.MaxWrites; limit != nil && writes {
		counts, err := ParseWriteCounts(in.State.Workspace.AgentWorkspace)
		if err != nil {
			return newCheckDenial(v1alpha1.ReasonLimitExceeded, "%s limits writes, and %v; use a new workspace", ruleName, err)
		}
		if counts[FormatCounterKey(rule)] >= *limit {
			return new(NewWriteLimitDenial(ruleName, *limit))
		}
	}
	if limit := limits.CallsPerMinute; limit != nil && in.RateExhausted != nil && in.RateExhausted(rule, *limit) {
		return new(NewRateLimitDenial(ruleName, *limit))
	}
	return nil
}

// NewWriteLimitDenial returns the denial for a rule whose maxWrites is reached.
func NewWriteLimitDenial(ruleName string, limit int32) Result {
	return NewDenial(v1alpha1.ReasonLimitExceeded, "the workspace has made the %d writes that %s allows; raise its maxWrites or use a new workspace", limit, ruleName)
}

// NewRateLimitDenial returns the denial for a rule whose callsPerMinute is reached.
func NewRateLimitDenial(ruleName string, limit int32) Result {
	return NewRetryableDenial(time.Minute/time.Duration(max(limit, 1)), "%s allows %d calls a minute; retry later", ruleName, limit)
}

// NewKeyConflictDenial returns the denial of a call whose idempotency key existingInvocation has used with other arguments.
func NewKeyConflictDenial(existingInvocation string) Result {
	return NewDenial(v1alpha1.ReasonIdempotencyConflict, "invocation %s has this idempotency key, with other arguments; repeat that call exactly, or use a new key", existingInvocation)
}
