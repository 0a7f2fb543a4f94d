package egress

import (
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/audit"
	"sallyport.dev/sallyport/internal/protocol"
)

const (
	apiURL          = "https://api.outside.test/v1/"
	credentialRules = `egress:
- {name: api, host: api.outside.test, paths: [{prefix: /v1}], content: Trusted, ` + apiKeyCredential + `}
- {name: all, host: api.outside.test, content: Trusted}
- {name: plain, host: api.outside.test, tls: None, content: Trusted}
- {name: docs, host: docs.outside.test, content: Trusted}`
)

func TestCredentialReplacesThePlaceholderOnItsOwnPathsOnly(t *testing.T) {
	r := newFixture(t, credentialRules, nil)
	r.assertAllowed(r.sendRequest("GET", apiURL, "", "X-Api-Key", "placeholder", "x_api_key", "placeholder", "Authorization", "placeholder",
		"Cookie", "placeholder", "Connection", "X-Api-Key"))
	if header := r.getLastRequest().Header; header.Get("X-Api-Key") != apiKey || strings.Contains(fmt.Sprint(header), "placeholder") {
		t.Errorf("the host got %v", header)
	}
	for _, url := range []string{"https://api.outside.test/v10", "http://api.outside.test/v1/", "https://docs.outside.test/v1/"} {
		r.runSubtest(url, func() {
			if r.assertAllowed(r.sendRequest("GET", url, "", "X-Api-Key", "own")); r.getLastRequest().Header.Get("X-Api-Key") != "own" {
				r.Errorf("%s got %v", url, r.getLastRequest().Header)
			}
		})
	}
}

func TestRedirectIsEvaluatedSeparatelyAndGetsNoCredential(t *testing.T) {
	r := newFixture(t, credentialRules, func(w http.ResponseWriter, r *http.Request) {
		if to := r.URL.Query().Get("to"); to != "" {
			http.Redirect(w, r, to, http.StatusFound)
		}
	})
	if r.assertAllowed(r.sendRequest("GET", apiURL+"?to="+docsURL, "")); r.getLastRequest().Host != "docs.outside.test" || r.getLastRequest().Header.Get("X-Api-Key") != "" {
		t.Errorf("%s got %v", r.getLastRequest().Host, r.getLastRequest().Header)
	}
	got := r.sendRequest("GET", apiURL+"?to=https://attacker.outside.test/", "")
	if got.header.Get(protocol.ReasonHeader) != string(notAllowed) || r.getLastRequest().Host != "api.outside.test" {
		t.Errorf("got %+v from %s", got, r.getLastRequest().Host)
	}
}

func TestRotatedSecretIsUsed(t *testing.T) {
	t.Parallel()
	r := newFixture(t, credentialRules, nil)
	r.assertAllowed(r.sendRequest("GET", apiURL, ""))
	var secret corev1.Secret
	r.requireNoError(r.cluster.Get(t.Context(), client.ObjectKey{Namespace: "team", Name: "model"}, &secret))
	secret.Data["key"] = []byte("rotated")
	r.requireNoError(r.cluster.Update(t.Context(), &secret))
	r.waitUntil("the new key is sent", func() bool {
		time.Sleep(50 * time.Millisecond)
		r.assertAllowed(r.sendRequest("GET", apiURL, ""))
		return r.getLastRequest().Header.Get("X-Api-Key") == "rotated"
	})
}

func TestRequestIsNotSentWithoutItsCredential(t *testing.T) {
	r := newFixture(t, strings.Replace(credentialRules, "name: model", "name: missing", 1), nil)
	got := r.sendRequest("GET", apiURL, "")
	if upstreamRequests, _ := r.listUpstreamActivity(); len(upstreamRequests) > 0 || got.header.Get(protocol.ReasonHeader) != string(v1alpha1.ReasonCredentialUnavailable) || !strings.Contains(got.body, "team/missing") {
		t.Errorf("got %+v", got)
	}
}

func echoKey(w http.ResponseWriter, r *http.Request) {
	key := r.Header.Get("X-Api-Key")
	switch strings.TrimPrefix(r.URL.Path, "/v1/") {
	case "body":
		fmt.Fprint(w, "bad key ", key)
	case "base64":
		fmt.Fprint(w, base64.StdEncoding.EncodeToString([]byte(key)))
	case "split":
		for _, char := range key {
			fmt.Fprintf(w, "%c", char)
			_ = http.NewResponseController(w).Flush()
		}
	case "header":
		w.Header().Set("X-Echo", key)
	case "trailer":
		w.Header().Set("Trailer", "X-Echo")
		_ = http.NewResponseController(w).Flush()
		w.Header().Set("X-Echo", key)
	case "range":
		http.ServeContent(w, r, "key", time.Time{}, strings.NewReader(key))
	case "gzip":
		w.Header().Set("Content-Encoding", "gzip")
		packed := gzip.NewWriter(w)
		fmt.Fprint(packed, key)
		packed.Close()
	case "brotli":
		w.Header().Set("Content-Encoding", "br")
		fmt.Fprint(w, "opaque")
	}
}

func TestEchoedCredentialDoesNotReachTheAgent(t *testing.T) {
	r := newFixture(t, credentialRules, echoKey)
	sentCount := 0
	for _, location := range []string{"body", "base64", "split", "header", "trailer", "range", "gzip"} {
		r.runSubtest(location, func() {
			sentCount++
			got := r.sendRequest("GET", apiURL+location, "", "Range", "bytes=0-11", "Accept-Encoding", "br")
			r.assertAllowed(got)
			if all := fmt.Sprint(got); strings.Contains(all, apiKey[:12]) || !strings.Contains(all, strings.Repeat("*", len(apiKey))) {
				r.Errorf("for the key in the %s, the agent got %s", location, all)
			}
			if sent := r.getLastRequest().Header; sent.Get("X-Api-Key") != apiKey || sent.Get("Accept-Encoding") != "identity" {
				r.Errorf("the host got %v", sent)
			}
		})
	}
	if got := r.sendRequest("GET", apiURL+"brotli", ""); got.header.Get(protocol.ReasonHeader) != string(v1alpha1.ReasonOutputWithheld) {
		t.Errorf("got %+v", got)
	}
	if got := len(r.listAuditRecords(audit.Request)); got != sentCount+1 {
		t.Errorf("%d requests are recorded", got)
	}
}
