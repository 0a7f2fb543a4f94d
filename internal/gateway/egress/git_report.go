package egress

import (
	"bytes"
	"context"
	"io"
	"strings"
)

// maxReportBytes bounds the status report that is parsed. A report is about as long as the commands that it responds to.
const maxReportBytes = 2 * maxCommandBytes

// trackOwnedRefs returns response, the body of the host's response to an admitted push. Before the agent can read its end, the
// refs that the host reports as created are recorded as owned, and the entries of owned refs that it has moved are replaced.
func (x *exchange) trackOwnedRefs(ctx context.Context, push *pushCommands, response io.Reader) io.Reader {
	rule := x.result.Egress.Rule
	if rule.Git == nil || rule.Git.AllowForce {
		return response
	}
	return &reportReader{source: response, hasSideband: push.hasCapability("side-band"), onReport: func(accepted map[string]bool) {
		var removed, added []string
		for _, update := range push.Updates {
			if accepted[update.Ref] && update.Owned {
				removed = append(removed, rule.DigestOwnedRef(x.workspace, x.request.To, update.Ref, update.OldID))
			}
			if accepted[update.Ref] && (update.Create || update.Owned && !update.Delete) {
				added = append(added, rule.DigestOwnedRef(x.workspace, x.request.To, update.Ref, update.NewID))
			}
		}
		if len(removed)+len(added) == 0 {
			return
		}
		// The push has succeeded either way. Without its entry, a ref can only be fast-forwarded.
		if err := x.proxy.options.Enforcer.UpdateOwnedRefs(context.WithoutCancel(ctx), x.workspace, removed, added); err != nil {
			x.logRateLimited("Failed to record the refs of a push", "", "cause", err.Error())
		}
	}}
}

// reportReader relays a git-receive-pack response unchanged. It calls onReport before it returns the final flush packet.
type reportReader struct {
	source      io.Reader
	hasSideband bool
	onReport    func(acceptedRefs map[string]bool)

	// pending is the packet that is being relayed, and report is the status report so far, without sideband framing.
	pending bytes.Buffer
	report  []byte
	done    bool
}

func (r *reportReader) Read(p []byte) (int, error) {
	if r.pending.Len() == 0 && !r.done {
		r.readNextPacket()
	}
	if r.pending.Len() > 0 {
		return r.pending.Read(p)
	}
	return r.source.Read(p)
}

func (r *reportReader) readNextPacket() {
	switch packet, flush, err := readPacket(io.TeeReader(r.source, &r.pending)); {
	case err != nil || len(r.report) > maxReportBytes:
		r.done = true
	case flush:
		r.done = true
		r.onReport(parseAcceptedRefs(r.report))
	case !r.hasSideband:
		r.report = appendPacket(r.report, packet)
	case packet[0] == dataBand:
		r.report = append(r.report, packet[1:]...)
	}
}

// parseAcceptedRefs returns the refs that a status report lists as updated exactly as requested. An option line of
// report-status-v2 means that the host has done something else for the preceding ref.
func parseAcceptedRefs(report []byte) map[string]bool {
	accepted, source, previousRef := map[string]bool{}, bytes.NewReader(report), ""
	for {
		packet, flush, err := readPacket(source)
		if err != nil || flush {
			return accepted
		}
		switch status, argument, _ := strings.Cut(strings.TrimSuffix(packet, "\n"), " "); status {
		case "ok":
			accepted[argument], previousRef = true, argument
		case "option":
			delete(accepted, previousRef)
		}
	}
}
