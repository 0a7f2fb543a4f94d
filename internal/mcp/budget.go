package mcp

import (
	"context"
	"errors"
	"io"
)

const (
	// unchargedBytes of a message are read without a charge, so that an ordinary call never touches the Budget.
	unchargedBytes = 64 << 10
	// chargeFactor is the ratio of a message's memory to its size, since its buffer is copied as it grows.
	chargeFactor = 2

	reasonLimitExceeded = "LIMIT_EXCEEDED"
)

// Budget accounts for the memory into which a message is read.
type Budget interface {
	// Resize sets the charge to size bytes, and may wait for them. maxSize is the largest charge that the message can
	// need.
	Resize(ctx context.Context, size, maxSize int64) error
}

// ErrOverBudget matches the error of a read for which the Budget denied memory.
var ErrOverBudget = errors.New("the memory budget is exhausted")

// budgetError matches ErrOverBudget, and has the text of the Budget's error.
type budgetError struct{ error }

func (budgetError) Is(target error) bool { return target == ErrOverBudget }

// MeteredBody charges a Budget for the bytes that are read from a body, as they arrive.
type MeteredBody struct {
	io.ReadCloser
	ctx    context.Context
	budget Budget
	// maxSize is the size of the largest message.
	maxSize int64
	// retained is the number of bytes read since the last releaseCharge, and total the number since the start.
	retained, total int64
	charged         bool
}

// MeterBody wraps a body of at most limit bytes. length is its declared length, or negative if it has none. If budget is
// nil, nothing is charged.
func MeterBody(ctx context.Context, body io.ReadCloser, length, limit int64, budget Budget) *MeteredBody {
	if length >= 0 {
		limit = min(limit, length)
	}
	return &MeteredBody{ReadCloser: body, ctx: ctx, budget: budget, maxSize: limit}
}

func (b *MeteredBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.retained, b.total = b.retained+int64(n), b.total+int64(n)
	if b.budget != nil && n > 0 && b.retained > unchargedBytes {
		b.charged = true
		if err := b.budget.Resize(b.ctx, chargeFactor*min(b.retained, b.maxSize), chargeFactor*b.maxSize); err != nil {
			return 0, budgetError{err}
		}
	}
	return n, err
}

// BytesRead returns the number of bytes read so far.
func (b *MeteredBody) BytesRead() int64 { return b.total }

// releaseCharge releases the charge for all that has been read, except for the last retained bytes.
func (b *MeteredBody) releaseCharge(retained int) {
	b.retained = int64(retained)
	if b.charged {
		b.charged = false
		_ = b.budget.Resize(b.ctx, 0, 0) // Shrinking does not fail.
	}
}

// getBudget returns nil unless the message is a call that has a Budget.
func (out *outgoingMessage) getBudget() Budget {
	if out.call == nil {
		return nil
	}
	return out.call.Budget
}
