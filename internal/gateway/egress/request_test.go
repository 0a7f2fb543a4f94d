package egress

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"sallyport.dev/sallyport/internal/audit"
)

func TestMethodOverrideIsDenied(t *testing.T) {
	r := newFixture(t, `egress:
- {name: docs, host: docs.outside.test, content: Trusted}
- {name: api, host: api.outside.test, methods: [POST, PUT], content: Trusted, whenTainted: Deny}`, nil)
	for method, url := range map[string]string{"GET": docsURL, "PUT": apiURL, "POST": apiURL} {
		for _, name := range []string{
			"_method", "a=b;%5FMethod", ".method", "+_method", "[method", "_method[]", "[_method]", "_method%00%zz", "%u005fmethod", "__method",
			"method", "$httpMethod", "%24httpMethod", "_HttpMethod", "x-http-method-override", "_method=" + method + "&_method",
		} {
			r.runSubtest(method+" query "+name, func() {
				r.assertDenied(notAllowed, r.newSender(method, url+"?"+name+"=delete", ""), "overrides the method")
			})
		}
		for _, name := range []string{"X-HTTP-Method-Override", "X_http_method_override", "X-HTTP-Method", "X-Method-Override", "X.Http.Method.Override", "_method"} {
			r.runSubtest(method+" header "+name, func() {
				r.assertDenied(notAllowed, r.newSender(method, url, "", name, "DELETE"), "overrides the method")
			})
		}
		r.runSubtest(method+" control", func() {
			r.assertAllowed(r.sendRequest(method, url+"?payment_method=DELETE&note=_method&method=photos.search&method=GET&_method="+method, "", "X-HTTP-Method-Override", method))
		})
	}
}

func TestGetWithABodyIsDenied(t *testing.T) {
	for _, protocol := range []string{"HTTP/1.1", "HTTP/2.0"} {
		t.Run(protocol, func(t *testing.T) {
			r := newFixture(t, `egress:
- {name: docs, host: docs.outside.test, content: Trusted}
- {name: parser, host: git.outside.test, git: {repository: acme/parser}}
- {name: search, host: api.outside.test, methods: [GET, POST], effect: Read, content: Trusted}`,
				func(w http.ResponseWriter, request *http.Request) {
					body, _ := io.ReadAll(request.Body)
					_, _ = w.Write(body)
				})
			if protocol == "HTTP/2.0" {
				transport := r.client.Transport.(*http.Transport)
				transport.Protocols = new(http.Protocols)
				transport.Protocols.SetHTTP2(true)
			}
			sendUnsized := func(url, body string) testResponse {
				request := r.newRequest("GET", url, io.MultiReader(strings.NewReader(body)))
				request.TransferEncoding = []string{"chunked"}
				response, err := r.client.Do(request)
				r.requireNoError(err)
				defer response.Body.Close()
				return r.readResponse(response)
			}
			r.assertDenied(notAllowed, r.newSender("GET", docsURL, "secret"), "GET with a body")
			r.assertDenied(notAllowed, r.newSender("GET", parserURL+"/info/refs?service=git-upload-pack", "secret"), "GET with a body")
			r.assertDenied(notAllowed, func() testResponse { return sendUnsized(docsURL, "secret") }, "GET with a body")
			if got := r.sendRequest("HEAD", docsURL, "secret"); got.status != http.StatusForbidden {
				t.Errorf("a HEAD with a body got %+v", got)
			}
			r.assertAllowed(sendUnsized(docsURL, ""))
			if got := sendUnsized(apiURL, "query"); got.body != "query" {
				t.Errorf("under a rule that admits POST, got %+v", got)
			}
		})
	}
}

func TestAgentCredentialBesideTheRulesIsDenied(t *testing.T) {
	r := newFixture(t, `egress:
- {name: api, host: api.outside.test, content: Trusted, `+apiKeyCredential+`}
- {name: docs, host: docs.outside.test, content: Trusted}`, nil)
	const agentKey = "attacker-7c1d"
	for _, name := range []string{"key", "%6Bey", "$key", "a=b;KEY", "key[]", "access_token", "api_key", "apiKey", "token", "private_token",
		"subscription-key", "X-Amz-Credential", "x-api-key", "client_secret", "key=placeholder&key"} {
		r.runSubtest("query "+name, func() {
			r.assertDenied(notAllowed, r.newSender("GET", apiURL+"?"+name+"="+agentKey, ""), "is a credential")
			r.assertAllowed(r.sendRequest("GET", docsURL+"?"+name+"="+agentKey, ""))
		})
	}
	for _, name := range []string{"X-Auth-Token", "x_auth_token", "Job-Token", "X-Vault-Token", "Ocp-Apim-Subscription-Key", "X-Amz-Security-Token",
		"DD-API-KEY", "X-Serverless-Authorization"} {
		r.runSubtest("header "+name, func() {
			r.assertDenied(notAllowed, r.newSender("GET", apiURL, "", name, agentKey), "is a credential")
			r.assertAllowed(r.sendRequest("GET", docsURL, "", name, agentKey))
		})
	}
	r.assertDenied(notAllowed, r.newSender("GET", apiURL, "", "Sec-WebSocket-Protocol", "placeholder, openai-insecure-api-key."+agentKey), "is a credential")
	r.assertAllowed(r.sendRequest("GET", apiURL, "", "Sec-WebSocket-Protocol", "realtime, openai-insecure-api-key.placeholder"))
	if strings.Contains(fmt.Sprint(r.listAuditRecords(audit.Request)), agentKey) {
		t.Error("the audit log has the agent's key")
	}
}

func TestPlaceholderKeyIsRemovedAndOtherParametersAreForwarded(t *testing.T) {
	r := newFixture(t, `egress: [{name: api, host: api.outside.test, content: Trusted, `+apiKeyCredential+`}]`, nil)
	const ordinary = "pageToken=a%2Fb&max_tokens=5;sort_key=name&keyword=x&"
	for query, expected := range map[string]string{
		"key=placeholder": "", "alt=sse&key=sk-PLACEHOLDER": "alt=sse", "key=&a=b&access_token=placeholder;c": "a=b&c", ordinary: ordinary,
	} {
		r.runSubtest(query, func() {
			r.assertAllowed(r.sendRequest("GET", apiURL+"?"+query, "", "Authorization", "Bearer unused", "X-Goog-Api-Key", "unused", "Apikey", "unused",
				"X-Auth-Token", "placeholder", "Idempotency-Key", "1", "X-Csrf-Token", "2"))
			got := r.getLastRequest()
			if header := fmt.Sprint(got.Header); got.URL.RawQuery != expected || strings.Contains(header, "unused") || strings.Contains(header, "placeholder") ||
				got.Header.Get("X-Api-Key") != apiKey || got.Header.Get("Idempotency-Key") != "1" || got.Header.Get("X-Csrf-Token") != "2" {
				r.Errorf("the host got the query %q and the headers %s, expected the query %q", got.URL.RawQuery, header, expected)
			}
		})
	}
}

func TestNonCredentialNamesAreForwarded(t *testing.T) {
	r := newFixture(t, `egress: [{name: api, host: api.outside.test, content: Trusted, nonCredentialNames: [key, x-api-key], `+apiKeyCredential+`}]`, nil)
	if r.assertAllowed(r.sendRequest("GET", apiURL+"?key=row-1", "", "X-Api-Key", "own")); r.getLastRequest().URL.RawQuery != "key=row-1" || r.getLastRequest().Header.Get("X-Api-Key") != apiKey {
		t.Errorf("the host got %s with %v", r.getLastRequest().URL, r.getLastRequest().Header)
	}
	r.assertDenied(notAllowed, r.newSender("GET", apiURL+"?access_token=own", ""), "nonCredentialNames")
}
