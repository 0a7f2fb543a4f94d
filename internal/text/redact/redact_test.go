package redact_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"html"
	"io"
	"math/rand/v2"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"sallyport.dev/sallyport/internal/text/redact"
)

const punctuatedSecret = `sk-Live/9f+8A=="<q>&\ 5%é~??>>>Zz01`

func escapeJSON(text string) string {
	quoted, _ := json.Marshal(text)
	return string(quoted[1 : len(quoted)-1])
}

// encodings are ways in which a server may repeat a secret.
var encodings = map[string]func(string) string{
	"plain":            func(s string) string { return s },
	"JSON":             escapeJSON,
	"JSON within JSON": func(s string) string { return escapeJSON(escapeJSON(s)) },
	"JSON of PHP":      func(s string) string { return strings.ReplaceAll(escapeJSON(s), "/", `\/`) },
	"JSON of .NET":     func(s string) string { return strings.ReplaceAll(escapeJSON(s), "+", `\u002B`) },
	"query":            url.QueryEscape,
	"query twice":      func(s string) string { return url.QueryEscape(url.QueryEscape(s)) },
	"path":             url.PathEscape,
	"HTML":             html.EscapeString,
}

func TestEveryEncodingOfTheSecretIsMasked(t *testing.T) {
	redactor := redact.New(punctuatedSecret)
	for name, encode := range encodings {
		t.Run(name, func(t *testing.T) {
			occurrence := encode(punctuatedSecret)
			if got, expected := redactor.MaskString("a "+occurrence+occurrence+" z"), "a "+strings.Repeat("*", 2*len(occurrence))+" z"; got != expected {
				t.Errorf("%s: got %s", name, got)
			}
			for _, alphabet := range []*base64.Encoding{base64.StdEncoding, base64.RawURLEncoding} {
				for _, prefix := range []string{"", "u:", "Bearer "} {
					got := redactor.MaskString(encode(alphabet.EncodeToString([]byte(prefix + punctuatedSecret + "\n"))))
					if strings.Count(got, "*") < len(punctuatedSecret)*4/3-2 {
						t.Errorf("%s of base64 after %q: got %s", name, prefix, got)
					}
				}
			}
		})
	}
}

func TestOtherTextIsNotMasked(t *testing.T) {
	text := "the prefix " + punctuatedSecret[:len(punctuatedSecret)-1] + " and the suffix " + punctuatedSecret[1:]
	for _, redactor := range []*redact.Redactor{redact.New(""), redact.New(punctuatedSecret)} {
		streamed, err := io.ReadAll(redactor.NewStream(iotest.OneByteReader(strings.NewReader(text))))
		if got := redactor.MaskString(text); got != text || string(streamed) != text || err != nil {
			t.Errorf("got %q, and streamed %q, %v", got, streamed, err)
		}
	}
}

func TestStreamHidesTheSecretHoweverItIsSplit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secret := rapid.StringMatching(`[a-c]{2}[a-c0-9/+%"\\_-]{6,40}`).Draw(t, "secret")
		var text string
		for range rapid.IntRange(1, 4).Draw(t, "occurrences") {
			encode := encodings[rapid.SampledFrom([]string{"plain", "JSON within JSON", "query"}).Draw(t, "encoding")]
			text += rapid.StringMatching(`[d-z ]{0,90}`).Draw(t, "filler") + encode(secret) + " "
		}
		var pieces []io.Reader
		for rest := text; rest != ""; {
			n := rapid.IntRange(1, len(rest)).Draw(t, "piece")
			pieces, rest = append(pieces, strings.NewReader(rest[:n])), rest[n:]
		}
		redactor := redact.New(secret)
		var stream io.Reader = redactor.NewStream(iotest.DataErrReader(io.MultiReader(pieces...)))
		if rapid.Bool().Draw(t, "small reads") {
			stream = iotest.OneByteReader(stream)
		}
		streamed, err := io.ReadAll(stream)
		for _, got := range []string{string(streamed), redactor.MaskString(text)} {
			if err != nil || len(got) != len(text) || strings.ContainsAny(got, "abc") {
				t.Fatalf("%q became %q, %v", text, got, err)
			}
		}
	})
}

func TestEventPassesWithoutWaitingForTheNext(t *testing.T) {
	const event = "data: sk-Liv\n\n"
	readErr := errors.New("read failed")
	stream := redact.New(punctuatedSecret).NewStream(io.MultiReader(
		strings.NewReader(event), strings.NewReader("key "+punctuatedSecret[:20]), iotest.ErrReader(readErr)))
	buffer := make([]byte, 100)
	if n, err := stream.Read(buffer); string(buffer[:n]) != event || err != nil {
		t.Errorf("the first read gave %q, %v", buffer[:n], err)
	}
	if rest, err := io.ReadAll(stream); len(rest) > 0 || !errors.Is(err, readErr) {
		t.Errorf("a stream that failed inside an occurrence returned %q, %v", rest, err)
	}
}

func TestTokenWithinAnAuthorizationValueIsMasked(t *testing.T) {
	const token, text = "ghp_16C7e42F292c", "user ada@example.com, x-oauth-basic, key "
	basic := func(pair string) string { return base64.StdEncoding.EncodeToString([]byte(pair)) }
	for _, secret := range []string{
		"Bearer " + token, "token " + token, basic("ada@example.com:" + token), basic("ada:" + token + "\n"),
		"Basic " + basic(":"+token), basic(token + ":"), basic(token + ":x-oauth-basic"),
	} {
		t.Run(secret, func(t *testing.T) {
			redactor := redact.New(secret)
			if got := redactor.MaskString(text + token); got != text+strings.Repeat("*", len(token)) || redactor.MaskString(secret) == secret {
				t.Errorf("%s gives %s, and itself as %s", secret, got, redactor.MaskString(secret))
			}
		})
	}
	if got := redact.New(basic("ada@example.com:key")).MaskString(text); got != text {
		t.Errorf("a trivial password gives %s", got)
	}
}

func BenchmarkRedact(b *testing.B) {
	noise := make([]byte, 3<<18)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	redactor := redact.New("ghp_16C7e42F292c6912E7710c838347Ae178B4a")
	for name, data := range map[string][]byte{
		"prose":  bytes.Repeat([]byte(`{"id":"fx_2048","name":"The quick brown fox, number 16"},`), 18000),
		"base64": base64.StdEncoding.AppendEncode(nil, noise),
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				redactor.MaskBytes(data)
			}
		})
		b.Run(name+" stream", func(b *testing.B) {
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				_, _ = io.Copy(io.Discard, redactor.NewStream(bytes.NewReader(data)))
			}
		})
	}
}
