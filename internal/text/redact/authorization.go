package redact

import (
	"encoding/base64"
	"regexp"
	"slices"
	"strings"
)

// minPasswordLength keeps a trivial password from masking unrelated text.
const minPasswordLength = 8

var (
	schemeAndToken  = regexp.MustCompile(`^(?i:bearer|basic|token) +(\S+)$`)
	userAndPassword = regexp.MustCompile(`^([ -9;-~]*):([ -~]*)\s*$`)

	// dummyPasswords are the passwords used with APIs that take their key as the user name.
	dummyPasswords = []string{"", "x", "X", "x-oauth-basic", "api_token"}
)

// trimAuthScheme removes a leading scheme such as "Bearer" from secret. A Secret may hold a whole header value, of which a
// server repeats only the token.
func trimAuthScheme(secret string) string {
	if parts := schemeAndToken.FindStringSubmatch(secret); parts != nil {
		return parts[1]
	}
	return secret
}

// extractBasicPassword returns the secret part of token if that is user:password in base64, and otherwise "". A server may
// repeat that part decoded.
func extractBasicPassword(token string) string {
	decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(token, "="))
	parts := userAndPassword.FindStringSubmatch(string(decoded))
	if err != nil || parts == nil {
		return ""
	}
	password := parts[2]
	if slices.Contains(dummyPasswords, password) {
		password = parts[1]
	}
	if len(password) < minPasswordLength {
		return ""
	}
	return password
}
