package decision

import (
	"slices"

	"sallyport.dev/sallyport/internal/authz/methodoverride"
)

// NewMethodOverrideScanner returns the scanner that the body of request, which r allows, must pass before it is
// forwarded. It returns nil if the body cannot override the method in a way that the rule or a policy forbids: frameworks
// override only a POST, and a preset already denies unknown fields.
func (r Result) NewMethodOverrideScanner(request *EgressRequest) (*methodoverride.Scanner, error) {
	rule := r.Egress.Rule
	// Any policy may depend on the method.
	restrictsMethods := len(r.Policies) > 0 ||
		slices.ContainsFunc(ruleMethods, func(method string) bool { return !slices.Contains(rule.Methods, method) })
	switch {
	case request.Method != "POST" || !restrictsMethods || rule.PresetConstraints != nil:
		return nil, nil
	case rule.ReadsBody():
		// The gateway forwards such a body as JSON, whatever its Content-Type was.
		return methodoverride.NewScanner(map[string][]string{"Content-Type": {"application/json"}})
	}
	return methodoverride.NewScanner(request.Header)
}
