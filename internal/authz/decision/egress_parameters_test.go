package decision

import (
	"net/url"
	"slices"
	"testing"
)

// FuzzParseQuery checks that parseQuery finds each parameter that net/url finds, and that RemovePlaceholders leaves no credential.
func FuzzParseQuery(f *testing.F) {
	for _, query := range []string{"a=b&key=c;d", "%6Bey=+%zz&%u005fmethod", "&&key&=", "key[]=%"} {
		f.Add(query)
	}
	rule := newEgressWorkspace(f, "{name: r, host: a.example, credential: {header: {name: x-secret, secretKeyRef: {name: a, key: b}}}}").EgressRules()[0]
	f.Fuzz(func(t *testing.T, query string) {
		found := url.Values{}
		for parameter := range parseQuery(query) {
			found.Add(parameter.name, parameter.value)
		}
		expected, _ := url.ParseQuery(query)
		for name, values := range expected {
			for _, value := range values {
				if !slices.Contains(found[name], value) {
					t.Fatalf("%q=%q is missing from %q", name, value, found)
				}
			}
		}
		for parameter := range parseQuery(rule.RemovePlaceholders(nil, query)) {
			if rule.isCredential(parameter.name, false) {
				t.Fatalf("%q was not removed", parameter.name)
			}
		}
	})
}
