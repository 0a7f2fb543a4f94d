package egress

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"sallyport.dev/sallyport/internal/authz"
	"sallyport.dev/sallyport/internal/authz/decision"
	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/internal/text/strictjson"
)

const (
	// maxCommandBytes allows about 2,000 ref updates.
	maxCommandBytes = 256 << 10
	maxPacketBytes  = 65520
	// sidebandPayload fits a packet of either of the two sideband capabilities.
	sidebandPayload = 995
	maxRecordedRefs = 32
)

const objectID = `(?:[0-9a-f]{40}|[0-9a-f]{64})`

var (
	updateLine  = regexp.MustCompile(`^(` + objectID + `) (` + objectID + `) ([^\x00-\x20\x7f]+)$`)
	shallowLine = regexp.MustCompile(`^shallow ` + objectID + `$`)
)

// pushCommands is the start of a git-receive-pack request, as gitprotocol-pack(5) describes it.
type pushCommands struct {
	decision.Push
	capabilities []string
	// byteCount is the length of the commands, and so the offset of the pack.
	byteCount int
}

func (c *pushCommands) hasCapability(prefix string) bool {
	return slices.ContainsFunc(c.capabilities, func(capability string) bool { return strings.HasPrefix(capability, prefix) })
}

// readPushCommands reads body up to the flush packet, and no further. It accepts only what git itself sends, so that no
// host can parse another command from the same bytes.
func readPushCommands(body io.Reader) *pushCommands {
	commands := &pushCommands{}
	limited := &io.LimitedReader{R: body, N: maxCommandBytes}
	err := commands.parseCommands(limited)
	if commands.byteCount = maxCommandBytes - int(limited.N); err != nil {
		commands.ReadError = err.Error()
	} else if strings.Contains(strings.Join(commands.capabilities, " "), "push-options") {
		commands.ReadError = "it has push options, with which some hosts merge; push without -o"
	}
	return commands
}

func (c *pushCommands) parseCommands(body io.Reader) error {
	seenRefs := map[string]bool{}
	for {
		packet, flush, err := readPacket(body)
		if err != nil || flush {
			return err
		}
		line, capabilities, hasCapabilities := strings.Cut(strings.TrimSuffix(packet, "\n"), "\x00")
		if hasCapabilities && len(c.Updates) == 0 {
			c.capabilities = strings.Fields(capabilities)
		}
		switch update := updateLine.FindStringSubmatch(line); {
		case update != nil && seenRefs[update[3]]:
			// The host's report could not be matched to the commands.
			return fmt.Errorf("it updates %s twice", strictjson.FormatValue(update[3]))
		case update != nil && len(update[1]) == len(update[2]) && (!hasCapabilities || len(c.Updates) == 0):
			seenRefs[update[3]] = true
			c.Updates = append(c.Updates, newRefUpdate(update[1], update[2], update[3]))
		case shallowLine.MatchString(line) && !hasCapabilities && len(c.Updates) == 0:
		case line == "push-cert":
			return errors.New("it is signed, which hides its commands; push without --signed")
		default:
			return fmt.Errorf("%s is not a command", strictjson.FormatValue(line))
		}
	}
}

func newRefUpdate(oldID, newID, ref string) decision.RefUpdate {
	isDeletion := strings.Trim(newID, "0") == ""
	return decision.RefUpdate{Ref: ref, OldID: oldID, NewID: newID, Create: !isDeletion && strings.Trim(oldID, "0") == "", Delete: isDeletion}
}

// readPacket reads one pkt-line, Git's length-prefixed framing. flush is true for the flush packet.
func readPacket(body io.Reader) (payload string, flush bool, err error) {
	errUnterminated := errors.New("its commands do not end, or take over 256 KiB")
	var header [4]byte
	if _, err := io.ReadFull(body, header[:]); err != nil {
		return "", false, errUnterminated
	}
	length, err := strconv.ParseUint(string(header[:]), 16, 16)
	switch {
	case err == nil && length == 0:
		return "", true, nil
	case err != nil || length <= 4 || length > maxPacketBytes:
		return "", false, errors.New("it is not in Git's packet format")
	}
	packet := make([]byte, length-4)
	if _, err := io.ReadFull(body, packet); err != nil {
		return "", false, errUnterminated
	}
	return string(packet), false, nil
}

// writePushDenial writes failure as a push status report, as a server-side hook would, because git does not show the
// body of a 403 at this step. It returns false, and writes nothing, unless body is a push that requested a report.
func writePushDenial(w http.ResponseWriter, body *requestBody, failure *authz.Error) bool {
	push := body.push
	if push == nil || len(push.Updates) == 0 || !push.hasCapability("report-status") {
		return false
	}
	// Git reads no response until it has sent the whole pack.
	_ = withReadDeadline(w, func() error { return copyBytes(io.Discard, body.unread) })

	report := appendPacket(nil, "unpack ok\n")
	for _, update := range push.Updates {
		report = appendPacket(report, "ng "+strictjson.TruncateText(update.Ref, 4096)+" "+string(failure.Reason)+"\n")
	}
	report = append(report, "0000"...)
	if push.hasCapability("side-band") {
		report = append(appendSideband(appendSideband(nil, progressBand, []byte(failure.Error()+"\n")), dataBand, report), "0000"...)
	}
	w.Header().Set(protocol.ReasonHeader, string(failure.Reason))
	w.Header().Set("Content-Type", "application/x-git-receive-pack-result")
	_, _ = w.Write(report)
	return true
}

func appendPacket(to []byte, payload string) []byte {
	return fmt.Appendf(to, "%04x%s", len(payload)+4, payload)
}

// appendSideband appends data as pkt-lines of the given side-band channel.
func appendSideband(to []byte, band byte, data []byte) []byte {
	for chunk := range slices.Chunk(data, sidebandPayload) {
		to = appendPacket(to, string(band)+string(chunk))
	}
	return to
}

// encodePushArguments returns the refs of push as the arguments of an audit record.
func encodePushArguments(push *decision.Push) []byte {
	var refs, deletedRefs []any
	for _, update := range push.Updates {
		if len(refs) < maxRecordedRefs {
			refs = append(refs, strictjson.TruncateText(update.Ref, 256))
		}
		if update.Delete && len(deletedRefs) < maxRecordedRefs {
			deletedRefs = append(deletedRefs, strictjson.TruncateText(update.Ref, 256))
		}
	}
	arguments := map[string]any{"pushRefs": refs}
	if deletedRefs != nil {
		arguments["deletedRefs"] = deletedRefs
	}
	return strictjson.AppendCanonical(nil, arguments)
}
