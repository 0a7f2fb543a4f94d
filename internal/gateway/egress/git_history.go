package egress

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"sallyport.dev/sallyport/internal/authz/decision"
	"sallyport.dev/sallyport/internal/gateway/gitpack"
	"sallyport.dev/sallyport/internal/gateway/quota"
)

const (
	// historyTimeout bounds all the fetches that the gateway makes for one push.
	historyTimeout = 2 * time.Minute
	// maxHistoryFetches is the number of refs of one push for which the gateway queries the host.
	maxHistoryFetches = 16
	// maxWantCount is the number of commits that one such query asks for.
	maxWantCount = 256
	// graphChunkBytes is the unit in which a graph's memory is reserved, since each reservation suspends the evaluation.
	graphChunkBytes = 64 << 10
)

// historyCheck determines for decision.NeedsHistory whether each ref update is owned or a fast-forward. Its errors are shown to the agent, so they never
// quote the host.
type historyCheck struct {
	exchange *exchange
	body     *requestBody
	writer   http.ResponseWriter

	// graph is nil until an update needs it. packErr is the result of reading the push's pack into it.
	graph   *gitpack.Graph
	packErr error
	// graphBytes is the memory of graph, reservedBytes the memory reserved for it, and maxBytes bounds the sum of that and
	// the buffered body.
	graphBytes, reservedBytes, maxBytes int64
	fetchCount                          int
	// evaluation is the one in which readPack is running.
	evaluation *quota.Evaluation
}

// checkHistory sets Owned, FastForward or HistoryProblem on the updates of body's push. It stops at the first update that
// is neither owned nor a fast-forward, since that one denies the push.
func (x *exchange) checkHistory(ctx context.Context, w http.ResponseWriter, body *requestBody) {
	ctx, cancel := context.WithTimeout(ctx, historyTimeout)
	defer cancel()
	push, rule := x.request.Push, x.result.Egress.Rule
	push.HistoryChecked = true
	ownedRefs, err := x.proxy.options.Enforcer.ReadOwnedRefs(ctx, x.workspace)
	if err != nil {
		// A cached entry was also written by the gateway, so at worst the cache lacks the latest one.
		ownedRefs = decision.ParseOwnedRefs(x.workspace.AgentWorkspace)
	}
	if body.budget == nil {
		body.budget = x.lease.NewBudget(quota.BodyMemory, maxBufferWait)
	}
	check := &historyCheck{exchange: x, body: body, writer: w, maxBytes: 2*(int64(cap(body.buffered))+gitpack.MaxPackBytes) + gitpack.MaxCommitBytes}
	defer check.releaseGraph(ctx)
	for i := range push.Updates {
		update := &push.Updates[i]
		if update.Create {
			continue
		}
		isOwned := slices.Contains(ownedRefs, rule.DigestOwnedRef(x.workspace, x.request.To, update.Ref, update.OldID))
		if err := check.checkUpdate(ctx, update, isOwned); err != nil {
			update.HistoryError = err.Error()
		}
		if !update.Owned && !update.FastForward {
			return
		}
	}
}

func (c *historyCheck) checkUpdate(ctx context.Context, update *decision.RefUpdate, isOwned bool) (err error) {
	switch {
	case isOwned && update.Delete:
		// Git skips the comparison with the old ID if it has pruned that object, and would delete a recreated ref.
		err = c.fetchIntoGraph(ctx, []string{update.OldID}, update.OldID, gitpack.NewGraph(len(update.OldID), c.newReserver(ctx)))
		update.Owned = err == nil
	case isOwned:
		update.Owned = true
	case !update.Delete && !update.IsTag():
		update.FastForward, err = c.isFastForward(ctx, update)
	}
	return err
}

// isFastForward searches for a path from the new commit to the old one: in the pack, and then in the host's commits.
func (c *historyCheck) isFastForward(ctx context.Context, update *decision.RefUpdate) (bool, error) {
	if c.graph == nil {
		c.graph = gitpack.NewGraph(len(update.OldID), c.newReserver(ctx))
		rest := &bufferingReader{c.body, func() error { return c.resizeBudget(ctx) }}
		pack := io.MultiReader(bytes.NewReader(c.body.buffered[c.body.push.byteCount:]), rest)
		c.packErr = withReadDeadline(c.writer, func() error { return c.readPack(ctx, c.graph, pack) })
	}
	found, boundary, err := c.findOldCommit(ctx, update)
	var fetchErr error
	if !found && len(boundary) > 0 {
		fetchErr = c.fetchIntoGraph(ctx, boundary[:min(len(boundary), maxWantCount)], update.OldID, c.graph)
		found, _, err = c.findOldCommit(ctx, update)
	}
	if found {
		return true, nil
	}
	return false, cmp.Or(err, c.packErr, fetchErr)
}

// findOldCommit searches the graph from the new commit of update, within the workspace's share of the CPU.
func (c *historyCheck) findOldCommit(ctx context.Context, update *decision.RefUpdate) (found bool, boundary []string, err error) {
	evaluation, err := c.exchange.lease.StartEvaluation(ctx, nil)
	if err != nil {
		return false, nil, err
	}
	defer evaluation.Finish()
	return c.graph.FindAncestor(ctx, update.NewID, update.OldID)
}

// readPack adds the commits of pack to graph, within the workspace's share of the CPU.
func (c *historyCheck) readPack(ctx context.Context, graph *gitpack.Graph, pack io.Reader) (err error) {
	if c.evaluation, err = c.exchange.lease.StartEvaluation(ctx, nil); err != nil {
		return err
	}
	defer c.evaluation.Finish()
	return graph.ReadPack(readerFunc(func(p []byte) (n int, err error) {
		err = c.evaluation.RunSuspended(ctx, func() (err error) { n, err = pack.Read(p); return err })
		return n, err
	}))
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// fetchIntoGraph adds to graph the host's commits that are reachable from wants and not from have.
func (c *historyCheck) fetchIntoGraph(ctx context.Context, wants []string, have string, graph *gitpack.Graph) error {
	if c.fetchCount++; c.fetchCount > maxHistoryFetches {
		return fmt.Errorf("more than %d of its refs need the host's history", maxHistoryFetches)
	}
	readPack := func(pack io.Reader) error { return c.readPack(ctx, graph, pack) }
	// The filter saves the host from packing trees and blobs. A host that does not support it rejects the request.
	err := c.exchange.fetchCommits(ctx, encodeFetchRequest(wants, have, true), readPack)
	if errors.Is(err, errNoPack) {
		err = c.exchange.fetchCommits(ctx, encodeFetchRequest(wants, have, false), readPack)
	}
	return err
}

// newReserver returns a function that charges size more bytes of the graph to the workspace, during readPack.
func (c *historyCheck) newReserver(ctx context.Context) func(size int64) error {
	return func(size int64) error {
		if c.graphBytes += size; c.graphBytes <= c.reservedBytes {
			return nil
		}
		c.reservedBytes = c.graphBytes + graphChunkBytes
		return c.evaluation.RunSuspended(ctx, func() error { return c.resizeBudget(ctx) })
	}
}

// resizeBudget charges the buffered body and the graph to the workspace.
func (c *historyCheck) resizeBudget(ctx context.Context) error {
	total := int64(cap(c.body.buffered)) + c.reservedBytes
	return c.body.budget.Resize(ctx, total, max(total, c.maxBytes))
}

func (c *historyCheck) releaseGraph(ctx context.Context) {
	if size := int64(cap(c.body.buffered)); c.graph != nil || c.graphBytes > 0 {
		_ = c.body.budget.Resize(ctx, size, size) // Shrinking cannot fail.
	}
}

// bufferingReader reads the rest of a request's body, and keeps the bytes for the host.
type bufferingReader struct {
	body    *requestBody
	reserve func() error
}

func (r *bufferingReader) Read(p []byte) (int, error) {
	previousCapacity := cap(r.body.buffered)
	n, err := r.body.unread.Read(p)
	if r.body.buffered = append(r.body.buffered, p[:n]...); cap(r.body.buffered) > previousCapacity {
		if err := r.reserve(); err != nil {
			return n, err
		}
	}
	return n, err
}
