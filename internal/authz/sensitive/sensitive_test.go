package sensitive

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"sallyport.dev/sallyport/api/v1alpha1"
)

func TestMaskResult(t *testing.T) {
	const note = `{"text":"` + maskedNote + `","type":"text"}`
	var manyValues []any
	for n := range maxPatterns + 1 {
		manyValues = append(manyValues, fmt.Sprint("value-", n))
	}
	for name, c := range map[string]struct {
		value            any
		result, expected string
	}{
		"no occurrence": {"secret", `{"content": [], "structuredContent": {"id": 1.0}}`, `{"content": [], "structuredContent": {"id": 1.0}}`},
		"JSON in text, a URL and base64": {`a "b"&c`,
			`{"content":[{"type":"text","text":"{\"p\":\"a \\\"b\\\"\\u0026c\"} ?p=a+%22b%22%26c YSAiYiImYw=="}]}`,
			`{"content":[{"text":"{\"p\":\"***\"} ?p=*** ***==","type":"text"},` + note + `]}`},
		"a nested number and a key": {map[string]any{"pin": json.Number("4711"), "names": []any{"ada"}},
			`{"content":[],"structuredContent":{"ada":4711,"count":2}}`,
			`{"content":[` + note + `],"structuredContent":{"***":0,"count":2}}`},
		"a value inside a key": {[]any{"id", "account"},
			`{"structuredContent":{"account_type":1,"order-id":2,"order_id":3}}`, `{"structuredContent":{"account_type":1,"order-id":2,"order_id":3}}`},
		"a short value inside a token": {json.Number("5"),
			`{"content":[{"type":"text","text":"5 ord_153 55 pin=5, 5"}]}`, `{"content":[{"text":"*** ord_153 55 pin=***, ***","type":"text"},` + note + `]}`},
		"a short value after an escape or another script": {"4711",
			`{"content":[{"type":"text","text":"pin%204711 \\n4711 \\u00264711 码4711"}]}`,
			`{"content":[{"text":"pin%20*** \\n*** \\u0026*** 码***","type":"text"},` + note + `]}`},
		"a long value inside a token": {"secret",
			`{"content":[{"type":"text","text":"my_secret1"}]}`, `{"content":[{"text":"my_***1","type":"text"},` + note + `]}`},
		"a value that is a block's type": {"text",
			`{"content":[{"type":"text","text":"text"}]}`, `{"content":[{"text":"***","type":"text"},` + note + `]}`},
		"binary data": {"secret",
			`{"content":[{"type":"image","data":"c2VjcmV0"}]}`, `{"content":[{"data":"","type":"image"},` + note + `]}`},
		"a result that does not parse": {"secret", `{"content":[],"content":[]}`, ""},
		"too many values":              {manyValues, `{"content":[]}`, ""},
	} {
		t.Run(name, func(t *testing.T) {
			masker := NewMasker([]any{c.value})
			if masked := masker.MaskResult(c.result); masked != c.expected {
				t.Errorf("got %s\nexpected %s", masked, c.expected)
			}
		})
	}
}

func FuzzRedactRemovesTheValueOnce(f *testing.F) {
	f.Add("ada", `{"spec":{"arguments":{"pin":"0"},"tool":"<"}}`)
	f.Add("", "plain text")
	f.Fuzz(func(t *testing.T, user, annotation string) {
		arguments, _ := json.Marshal(map[string]string{"pin": "secret", "user": strings.ReplaceAll(user, "secret", "")})
		invocation := &v1alpha1.ToolInvocation{Spec: v1alpha1.ToolInvocationSpec{ArgumentsJSON: string(arguments)}}
		invocation.Annotations = map[string]string{"copy": annotation}
		redaction := &v1alpha1.Redaction{OriginalDigest: DigestArguments(invocation), Arguments: map[string]string{"pin": "digest"}}
		if !RedactInvocation(invocation, redaction) || !strings.HasPrefix(invocation.Spec.ArgumentsJSON, `{"pin":"digest","user":`) {
			t.Errorf("the arguments are %s", invocation.Spec.ArgumentsJSON)
		}
		if RedactInvocation(invocation, redaction) {
			t.Errorf("a second Redact changed %+v", invocation)
		}
	})
}
