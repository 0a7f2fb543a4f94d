package decision

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/text/strictjson"
)

// ParseOwnedRefs returns the entries of a workspace's OwnedRefsAnnotation, oldest first.
func ParseOwnedRefs(workspace *v1alpha1.AgentWorkspace) []string {
	return strings.Fields(workspace.Annotations[v1alpha1.OwnedRefsAnnotation])
}

// DigestOwnedRef returns the entry of OwnedRefsAnnotation which states that w created ref in the repository of a git rule
// at host, and last set it to objectID. The entry stops matching when another client moves or recreates the ref. It covers
// the workspace's UID, so a copy in another workspace's manifest has no effect.
func (r *EgressRule) DigestOwnedRef(w *Workspace, host Destination, ref, objectID string) string {
	digest := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q %q %q", w.UID, host.Scheme(), host.Authority(), formatRepository(r.git.repository), ref, objectID))
	return base64.RawURLEncoding.EncodeToString(digest[:])
}

// IsTag reports whether the ref is a tag. As in Git, moving a tag is never a fast-forward.
func (u *RefUpdate) IsTag() bool { return strings.HasPrefix(u.Ref, "refs/tags/") }

// checkOverwrites denies a push that could discard what another client has pushed. The host applies an update only if the
// ref still has the update's old object ID, so a false ID or a false claim of creation changes nothing.
func (r *EgressRule) checkOverwrites(push *Push, egressResult *EgressResult) *Result {
	if r.Git.AllowForce {
		return nil
	}
	for _, update := range push.Updates {
		var problem string
		switch {
		case update.Create || update.Owned || update.FastForward:
			continue
		case !push.HistoryChecked:
			egressResult.Needs = NeedsHistory
			problem = "the push updates %s, whose history has not been checked"
		case update.HistoryError != "":
			return newCheckDenial(v1alpha1.ReasonEgressNotAllowed, "failed to verify that the push discards no commits of %s: %s; try again, or push to a new ref",
				strictjson.FormatValue(update.Ref), update.HistoryError)
		case update.Delete:
			problem = "the push deletes %s"
		case update.IsTag():
			problem = "the push moves the tag %s; push a new tag instead"
		default:
			problem = "the push to %s is not a fast-forward; fetch and merge, or push to a new ref"
		}
		return newCheckDenial(v1alpha1.ReasonEgressNotAllowed,
			problem+". Without git.allowForce, %s allows that only for a ref that this workspace created and no other client has moved",
			strictjson.FormatValue(update.Ref), r)
	}
	return nil
}
