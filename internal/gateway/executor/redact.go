package executor

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/authz/sensitive"
	"sallyport.dev/sallyport/internal/authz/store"
	"sallyport.dev/sallyport/internal/text/strictjson"
)

// listSensitiveArguments returns the names that the contract marked at admission, or marks now.
func (e *Executor) listSensitiveArguments(invocation *v1alpha1.ToolInvocation) []string {
	names := invocation.Spec.Stamp.SensitiveArguments
	_, call := store.BuildCall(invocation)
	if tool := findContract(e.options.Watched.Store.GetServer(call.Server), call.Tool); tool != nil {
		names = slices.Concat(names, tool.SensitiveArguments)
	}
	return names
}

// needsRedaction reports whether the full object of cached, which has ended, may still contain a sensitive value.
func (e *Executor) needsRedaction(cached *v1alpha1.ToolInvocation) bool {
	if cached.Status.Redaction == nil {
		return len(e.listSensitiveArguments(cached)) > 0
	}
	return store.IsRedactionPending(cached)
}

// redactStatus masks the sensitive values in the status of a call that has ended, and sets status.redaction.
func (r *reconciliation) redactStatus() {
	names, status := r.executor.listSensitiveArguments(r.invocation), &r.invocation.Status
	if len(names) == 0 || status.Redaction != nil {
		return
	}
	status.Redaction = &v1alpha1.Redaction{OriginalDigest: sensitive.DigestArguments(r.invocation)}
	parsed, _ := strictjson.ParseExact(r.invocation.Spec.RawArguments()) // Admission parsed them, or there are none.
	arguments, _ := parsed.(map[string]any)
	selected := map[string]any{}
	var values []any
	for name, value := range arguments {
		if slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(other, name) }) {
			selected[name], values = value, append(values, value)
		}
	}
	// These are the digests that the audit log has. MaskArguments returns an object of strings.
	_ = json.Unmarshal(r.executor.options.Audit.MaskArguments(strictjson.AppendCanonical(nil, selected), names), &status.Redaction.Arguments)

	masker := sensitive.NewMasker(values)
	maskOutput := func(output string) string {
		if masked := masker.MaskResult(output); len(masked) <= maxStoredOutputBytes {
			return masked
		}
		return ""
	}
	message := masker.MaskText(status.Message)
	if status.ResultJSON != "" {
		if status.ResultJSON = maskOutput(status.ResultJSON); status.ResultJSON == "" {
			message += "; its output is not stored, because sensitive arguments could not be masked in it"
		}
	}
	if status.Review != nil {
		status.Review.PreviewJSON = maskOutput(status.Review.PreviewJSON)
	}
	r.setPhase(status.Phase, status.Reason, message)
}

// redactSpec sends an empty patch, on which the mutating webhook applies status.redaction to the spec and annotations
// of a call that has ended. The patch is empty so that the arguments keep their field manager.
func (r *reconciliation) redactSpec(ctx context.Context) error {
	if r.invocation.Status.Redaction == nil {
		if r.redactStatus(); r.invocation.Status.Redaction == nil {
			return nil
		}
		if err := r.updateStatus(ctx); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	if sensitive.RedactInvocation(r.invocation.DeepCopy(), r.invocation.Status.Redaction) {
		if err := r.executor.options.Client.Patch(ctx, r.invocation, client.RawPatch(types.MergePatchType, []byte("{}"))); err != nil {
			return fmt.Errorf("failed to redact ToolInvocation %q: %w", r.key, err)
		}
		if sensitive.RedactInvocation(r.invocation.DeepCopy(), r.invocation.Status.Redaction) {
			return fmt.Errorf("failed to redact ToolInvocation %q: the mutating webhook did not remove its sensitive arguments", r.key)
		}
	}
	if r.invocation.Status.ObservedGeneration == r.invocation.Generation {
		return nil
	}
	// GitOps tools wait until the status has observed the new generation.
	r.setPhase(r.invocation.Status.Phase, r.invocation.Status.Reason, r.invocation.Status.Message)
	return r.updateStatus(ctx)
}
