package audit

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// MaskPrefix starts the string that replaces a sensitive value.
const MaskPrefix = "hmac-sha256:"

// MaskArguments replaces the value of each top-level argument named in sensitive with its HMAC, which reveals only
// whether two values were equal. Denied calls are recorded too, so names match case-insensitively, and arguments that
// are not one JSON object are replaced entirely.
func (l *Log) MaskArguments(arguments []byte, sensitive []string) []byte {
	if len(sensitive) == 0 || len(arguments) == 0 {
		return arguments
	}
	if masked, ok := l.maskMembers(arguments, sensitive); ok {
		return masked
	}
	return l.appendHMAC(nil, arguments)
}

func (l *Log) maskMembers(arguments []byte, sensitive []string) (masked []byte, ok bool) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(arguments), JSONOptions)
	if token, err := decoder.ReadToken(); err != nil || token.Kind() != '{' {
		return nil, false
	}
	copied := 0
	for decoder.PeekKind() != '}' {
		token, err := decoder.ReadToken()
		if err != nil {
			return nil, false
		}
		name := token.String()
		value, err := decoder.ReadValue()
		if err != nil {
			return nil, false
		}
		if slices.ContainsFunc(sensitive, func(s string) bool { return strings.EqualFold(s, name) }) {
			end := int(decoder.InputOffset())
			masked = l.appendHMAC(append(masked, arguments[copied:end-len(value)]...), value)
			copied = end
		}
	}
	if _, err := decoder.ReadToken(); err != nil || len(bytes.TrimSpace(arguments[decoder.InputOffset():])) > 0 {
		return nil, false
	}
	return append(masked, arguments[copied:]...), true
}

func (l *Log) appendHMAC(dst, value []byte) []byte {
	mac := hmac.New(sha256.New, l.key)
	mac.Write(value)
	return append(hex.AppendEncode(append(dst, `"`+MaskPrefix...), mac.Sum(nil)), '"')
}
