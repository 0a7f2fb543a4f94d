package decision

import (
	"fmt"
	"slices"
	"strings"

	"sallyport.dev/sallyport/internal/authz/contract"
	"sallyport.dev/sallyport/internal/text/strictjson"
)

// redactSensitive returns f without the values of call's sensitive arguments, because its messages go to the audit log.
func (f Findings) redactSensitive(call *contract.CanonicalCall) Findings {
	if call == nil || len(f.Deny)+len(f.RequireApproval) == 0 {
		return f
	}
	var secrets, pairs []string
	for _, name := range call.Tool.SensitiveArguments {
		secrets = appendScalars(secrets, call.Value[name])
	}
	// Longer secrets go first: the Replacer uses the first match, and one secret may be a prefix of another.
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	for _, secret := range secrets {
		pairs = append(pairs, secret, "(sensitive)")
	}
	replacer := strings.NewReplacer(pairs...)
	replaceAll := func(messages []string) (all []string) {
		for _, message := range messages {
			all = append(all, replacer.Replace(message))
		}
		return all
	}
	return Findings{Deny: replaceAll(f.Deny), RequireApproval: replaceAll(f.RequireApproval)}
}

// appendScalars appends each number and string in value to texts, and also the JSON-escaped form of each string.
func appendScalars(texts []string, value any) []string {
	switch value := value.(type) {
	case nil, bool:
	case map[string]any:
		for _, member := range value {
			texts = appendScalars(texts, member)
		}
	case []any:
		for _, item := range value {
			texts = appendScalars(texts, item)
		}
	case string:
		if quoted := strictjson.AppendCanonical(nil, value); value != "" {
			texts = append(texts, value, string(quoted[1:len(quoted)-1]))
		}
	default:
		texts = append(texts, fmt.Sprint(value))
	}
	return texts
}
