package quota

import (
	"context"

	"sallyport.dev/sallyport/internal/authz/contract"
)

// smallInvocationBytes is the stored size up to which an invocation is read without a memory charge.
const smallInvocationBytes = 16 << 10

// ReserveInvocation waits for the memory in which to read an invocation of storedSize bytes, and to parse its arguments
// of at most valueCount values. If it charges anything, a later ReserveArguments for InvocationArgumentMemory only
// shrinks that.
func (l *Lease) ReserveInvocation(ctx context.Context, storedSize, valueCount int) error {
	if storedSize <= smallInvocationBytes {
		return nil
	}
	size := jsonCopies*int64(storedSize) + jsonValueBytes*int64(min(valueCount, contract.MaxArgumentValues))
	return l.NewBudget(InvocationArgumentMemory, maxArgumentsWait).Resize(ctx, size, size)
}
