// Package sensitive removes the values of sensitive arguments from a ToolInvocation that has ended. It does no I/O.
package sensitive

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"

	"k8s.io/apimachinery/pkg/runtime"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/text/strictjson"
)

// DigestArguments returns a digest of invocation's UID and arguments that does not depend on their formatting.
func DigestArguments(invocation *v1alpha1.ToolInvocation) string {
	arguments := invocation.Spec.RawArguments()
	if value, err := strictjson.ParseExact(arguments); err == nil {
		arguments = strictjson.AppendCanonical(nil, value)
	}
	digest := sha256.Sum256(append([]byte(invocation.UID+"\n"), arguments...))
	return hex.EncodeToString(digest[:])
}

// RedactInvocation applies redaction, which may be nil, to invocation's spec and annotations, and reports whether they changed.
// It leaves any arguments but the original ones as they are, so that admission rejects them as an edit.
func RedactInvocation(invocation *v1alpha1.ToolInvocation, redaction *v1alpha1.Redaction) (changed bool) {
	if redaction == nil || len(redaction.Arguments) == 0 {
		return false
	}
	for key, annotation := range invocation.Annotations {
		if stripped, found := stripArguments(annotation); found {
			invocation.Annotations[key], changed = stripped, true
		}
	}
	if DigestArguments(invocation) != redaction.OriginalDigest {
		return changed
	}
	spec := &invocation.Spec
	value, _ := strictjson.ParseExact(spec.RawArguments()) // An error leaves no object.
	arguments, isObject := value.(map[string]any)
	if !isObject {
		return changed
	}
	for name, digest := range redaction.Arguments {
		arguments[name] = digest
	}
	if redacted := strictjson.AppendCanonical(nil, arguments); spec.Arguments != nil {
		spec.Arguments = &runtime.RawExtension{Raw: redacted}
	} else {
		spec.ArgumentsJSON = string(redacted)
	}
	return true
}

// stripArguments removes the arguments from an annotation that is a JSON copy of the manifest, as
// kubectl.kubernetes.io/last-applied-configuration is. Without that annotation, kubectl apply would warn.
func stripArguments(annotation string) (stripped string, found bool) {
	var manifest, spec map[string]json.RawMessage
	if json.Unmarshal([]byte(annotation), &manifest) != nil || json.Unmarshal(manifest["spec"], &spec) != nil ||
		spec["arguments"] == nil && spec["argumentsJSON"] == nil {
		return annotation, false
	}
	delete(spec, "arguments")
	delete(spec, "argumentsJSON")
	manifest["spec"] = encodeObject(spec)
	return string(encodeObject(manifest)), true
}

// encodeObject does not escape HTML characters, so that an annotation cannot grow past its size limit.
func encodeObject(object map[string]json.RawMessage) []byte {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(object) // Each member was decoded from JSON.
	return bytes.TrimSpace(encoded.Bytes())
}
