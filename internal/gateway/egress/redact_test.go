package egress

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
)

func TestMaskedResponseHasTheRedactedHeader(t *testing.T) {
	r := newFixture(t, credentialRules, echoKey)
	for _, c := range []struct{ path, expectedHeader, expectedTrailer string }{
		{"header", "true", ""}, {"body", "true", ""}, {"range", "true", ""},
		{"split", "", "true"}, {"gzip", "", "true"}, {"trailer", "", "true"},
		{"no-occurrence", "", ""},
	} {
		r.runSubtest(c.path, func() {
			got := r.sendRequest("GET", apiURL+c.path, "")
			header, trailer := got.header.Get("Sallyport-Redacted"), got.trailer.Get("Sallyport-Redacted")
			if header != c.expectedHeader || trailer != c.expectedTrailer {
				r.Errorf("got the header %q and the trailer %q, expected %q and %q", header, trailer, c.expectedHeader, c.expectedTrailer)
			}
		})
	}
}

func TestGRPCMessageIsDeliveredWhileTheStreamIsOpen(t *testing.T) {
	buildMessage := func(key string) string { return fmt.Sprintf("\x00\x00\x00\x00%ckey %s", len(key)+len("key "), key) }
	r := newFixture(t, credentialRules, func(w http.ResponseWriter, request *http.Request) {
		w.Header().Set("Content-Type", "application/grpc")
		fmt.Fprint(w, buildMessage(apiKey))
		_ = http.NewResponseController(w).Flush()
		<-request.Context().Done()
	})
	expected := buildMessage(strings.Repeat("*", len(apiKey)))
	got := make([]byte, len(expected))
	if _, err := io.ReadFull(r.openResponse(r.newRequest("GET", apiURL, nil)), got); err != nil || string(got) != expected {
		t.Errorf("got %q, %v; expected %q", got, err, expected)
	}
}
