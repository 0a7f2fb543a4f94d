package egress

import (
	"archive/zip"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"sallyport.dev/sallyport/api/v1alpha1"
)

const presetCredential = "credential: {secretKeyRef: {name: model, key: key}}"

func TestModelPresetForwardsOnlyWhatItLists(t *testing.T) {
	r := newFixture(t, `egress: [{name: model, preset: anthropic, host: model.outside.test, allow: {headers: [x-team]}, `+presetCredential+`}]`, nil)
	const body = `{"messages": [{"role": "user", "content": "Hello"}]}`
	r.assertAllowed(r.sendRequest("POST", modelURL+"?beta=true", body, "X-Api-Key", "placeholder", "Content-Type", "text/plain",
		"Anthropic-Version", "2023-06-01", "Anthropic-Workspace-Id", "other", "X-Team", "a"))
	for name, expected := range map[string]string{
		"X-Api-Key": apiKey, "Content-Type": "application/json", "Anthropic-Version": "2023-06-01", "X-Team": "a", "Anthropic-Workspace-Id": "",
	} {
		if got := r.getLastRequest().Header.Get(name); got != expected {
			t.Errorf("the host got %s: %q, expected %q", name, got, expected)
		}
	}
	if source := r.getTaintSource(); source != "" {
		t.Errorf("the workspace is tainted by %s", source)
	}
	r.taintWorkspace()
	r.assertAllowed(r.sendRequest("POST", modelURL+"/count_tokens", body))
	r.assertDenied(notAllowed, r.newSender("POST", modelURL+"/batches", body))
	r.assertDenied(notAllowed, r.newSender("GET", "https://model.outside.test/v1/files", ""))
	r.assertDenied(v1alpha1.ReasonArgumentNotAllowed, r.newSender("POST", modelURL+"?container=c", body), "query")
	r.assertDenied(v1alpha1.ReasonArgumentNotAllowed, r.newSender("POST", modelURL, `{"container": "c"}`), `allow: {fields: ["container"]}`)
}

func TestPathsAndWhereRestrictAPreset(t *testing.T) {
	const modelsURL = "https://model.outside.test/v1beta/models/"
	r := newFixture(t, `egress: [{name: model, preset: gemini, host: model.outside.test, `+presetCredential+`,
  paths: [{exact: "/v1beta/models/flash:generateContent"}, {prefix: /v1beta/cachedContents}], where: [{argument: /labels, absent: true}]}]`, nil)
	if r.assertAllowed(r.sendRequest("POST", modelsURL+"flash:generateContent?key=placeholder", "{}")); r.getLastRequest().Header.Get("X-Goog-Api-Key") != apiKey {
		t.Errorf("the host got %v", r.getLastRequest().Header)
	}
	r.assertDenied(notAllowed, r.newSender("POST", modelsURL+"pro:generateContent", "{}"))
	r.assertDenied(notAllowed, r.newSender("POST", "https://model.outside.test/v1beta/cachedContents", "{}"))
	r.assertDenied(v1alpha1.ReasonArgumentNotAllowed, r.newSender("POST", modelsURL+"flash:generateContent", `{"labels": {"a": "b"}}`))
	r.assertDenied(v1alpha1.ReasonArgumentNotAllowed, r.newSender("POST", modelsURL+"flash:generateContent", `{"store": true}`))
}

const (
	cachedModule = "example.com/Greeting"
	cachedGoMod  = "module " + cachedModule + "\n"
)

// fakeGoServices is a module mirror, its bucket and a checksum database that have cachedModule. It records the
// requests for which the real services would contact a module's origin.
type fakeGoServices struct {
	// proxiesChecksums makes the mirror serve the checksum database too.
	proxiesChecksums bool
	checksums        http.Handler
	verifierKey      string

	mu            sync.Mutex
	originFetches []string
}

// newFakeGoServices signs a checksum log whose only record is that of cachedModule.
func newFakeGoServices() *fakeGoServices {
	const name = "sum.golang.org"
	encode := base64.StdEncoding.EncodeToString
	hashGoMod := func(fileName string) string {
		hash := sha256.Sum256(fmt.Appendf(nil, "%x  %s\n", sha256.Sum256([]byte(cachedGoMod)), fileName))
		return "h1:" + encode(hash[:])
	}
	record := fmt.Sprintf("%[1]s v1.0.0 %[2]s\n%[1]s v1.0.0/go.mod %[3]s\n", cachedModule, hashGoMod(cachedModule+"@v1.0.0/go.mod"), hashGoMod("go.mod"))
	rootHash := sha256.Sum256([]byte("\x00" + record))
	tree := "go.sum database tree\n1\n" + encode(rootHash[:]) + "\n"
	privateKey := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	publicKey := append([]byte{1}, privateKey.Public().(ed25519.PublicKey)...)
	keyHash := sha256.Sum256(append([]byte(name+"\n"), publicKey...))
	signature := encode(slices.Concat(keyHash[:4], ed25519.Sign(privateKey, []byte(tree))))

	s := &fakeGoServices{verifierKey: fmt.Sprintf("%s+%x+%s", name, keyHash[:4], encode(publicKey))}
	s.checksums = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/lookup/example.com/!greeting@v1.0.0":
			fmt.Fprintf(w, "0\n%s\n%s\n— %s %s\n", record, tree, name, signature)
		case "/tile/8/0/000.p/1":
			_, _ = w.Write(rootHash[:])
		default:
			s.recordOriginFetch(r.URL.Path)
			http.NotFound(w, r)
		}
	})
	return s
}

func (s *fakeGoServices) recordOriginFetch(path string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.originFetches = append(s.originFetches, path)
}

func (s *fakeGoServices) listOriginFetches() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.originFetches)
}

func (s *fakeGoServices) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	path, isCachedOnly := r.URL.Path, r.Header.Get("Disable-Module-Fetch") == "true"
	if r.Host == "proxy.golang.org" {
		path, isCachedOnly = strings.CutPrefix(path, "/cached-only")
	}
	checksumPath, isChecksumPath := strings.CutPrefix(path, "/sumdb/sum.golang.org")
	switch file := strings.TrimPrefix(path, "/example.com/!greeting/"); {
	case r.Host == "sum.golang.org":
		s.checksums.ServeHTTP(w, r)
	case r.Host == "storage.googleapis.com":
		archive := zip.NewWriter(w)
		entry, _ := archive.Create(cachedModule + "@v1.0.0/go.mod")
		fmt.Fprint(entry, cachedGoMod)
		archive.Close()
	case isChecksumPath && !s.proxiesChecksums:
		http.NotFound(w, r)
	case checksumPath == "/supported":
	case isChecksumPath:
		http.StripPrefix("/sumdb/sum.golang.org", s.checksums).ServeHTTP(w, r)
	case file == "@v/list":
		fmt.Fprintln(w, "v1.0.0")
	case file == "@v/v1.0.0.info":
		fmt.Fprint(w, `{"Version": "v1.0.0"}`)
	case file == "@v/v1.0.0.mod":
		fmt.Fprint(w, cachedGoMod)
	case file == "@v/v1.0.0.zip":
		http.Redirect(w, r, "https://storage.googleapis.com/proxy-golang-org-prod/a-example.com:greeting.zip?Expires=1&Signature=s", http.StatusFound)
	default:
		if !isCachedOnly {
			s.recordOriginFetch(path)
		}
		http.NotFound(w, r)
	}
}

// downloadModule runs the go command with the proxy as its only route.
func downloadModule(r *fixture, mirrorURL, verifierKey, module string) (string, error) {
	directory := r.TempDir()
	caFile := filepath.Join(directory, "ca.pem")
	r.requireNoError(os.WriteFile(caFile, r.rootPEM, 0o600))
	command := exec.CommandContext(r.Context(), "go", "mod", "download", "-modcacherw", "-json", module)
	command.Dir, command.Env = directory, []string{
		"HOME=" + directory, "GOTOOLCHAIN=local", "GOVCS=*:off", "SSL_CERT_FILE=" + caFile, "GOSUMDB=" + verifierKey, "GOPROXY=" + mirrorURL,
		"HTTPS_PROXY=http://" + r.address, "HTTP_PROXY=http://" + r.address,
	}
	output, err := command.CombinedOutput()
	return string(output), err
}

func TestGoPresetServesOnlyCachedModules(t *testing.T) {
	for _, c := range []struct {
		name, rules, mirrorURL           string
		proxiesChecksums, expectsFetches bool
	}{
		{name: "default mirror", rules: `{name: go, preset: go}`, mirrorURL: "https://proxy.golang.org"},
		{name: "cached-only in GOPROXY", rules: `{name: go, preset: go}`, mirrorURL: "https://proxy.golang.org/cached-only"},
		{name: "own mirror", rules: `{name: go, preset: go, host: go.outside.test}`, mirrorURL: "https://go.outside.test", proxiesChecksums: true},
		{
			name: "control without the preset", mirrorURL: "https://proxy.golang.org", expectsFetches: true,
			rules: `{name: go, host: proxy.golang.org}, {name: sums, host: sum.golang.org}, {name: zips, host: storage.googleapis.com}`,
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			services := newFakeGoServices()
			services.proxiesChecksums = c.proxiesChecksums
			r := newFixture(t, "egress: ["+c.rules+"]", services.ServeHTTP)
			if output, err := downloadModule(r, c.mirrorURL, services.verifierKey, cachedModule+"@latest"); err != nil || !strings.Contains(output, `"Sum": "h1:`) {
				t.Fatalf("failed to download the cached module: %v\n%s", err, output)
			}
			if output, err := downloadModule(r, c.mirrorURL, services.verifierKey, "origin.example/data@v1.0.0"); err == nil {
				t.Errorf("the download of an unknown module succeeded:\n%s", output)
			}
			for _, url := range []string{
				"https://sum.golang.org/lookup/origin.example/lookup@v1.0.0", c.mirrorURL + "/sumdb/sum.golang.org/lookup/origin.example/proxied@v1.0.0",
				c.mirrorURL + "/origin.example/header/@latest",
			} {
				r.sendRequest("GET", url, "", "Disable-Module-Fetch", "false", "Connection", "Disable-Module-Fetch")
			}
			fetches := services.listOriginFetches()
			if (len(fetches) > 0) != c.expectsFetches || c.expectsFetches && !slices.Contains(fetches, "/lookup/origin.example/lookup@v1.0.0") {
				t.Errorf("the services fetched %q from the origin; fetches expected: %t", fetches, c.expectsFetches)
			}
		})
	}
}

func TestGoPresetSendsTheCredentialOnlyToTheMirror(t *testing.T) {
	r := newFixture(t, `egress: [{name: go, preset: go, host: go.outside.test, `+presetCredential+`}]`, func(w http.ResponseWriter, request *http.Request) {
		if hasCredential := request.Header.Get("Authorization") == "Bearer "+apiKey; hasCredential != (request.Host == "go.outside.test") {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	r.assertAllowed(r.sendRequest("GET", "https://sum.golang.org/lookup/example.com/a@v1.0.0", ""))
	r.assertAllowed(r.sendRequest("GET", "https://storage.googleapis.com/proxy-golang-org-prod/a.zip", ""))
	r.assertDenied(notAllowed, r.newSender("GET", "https://storage.googleapis.com/other-bucket/a.zip", ""))
	r.assertDenied(v1alpha1.ReasonArgumentNotAllowed, r.newSender("GET", "https://storage.googleapis.com/proxy-golang-org-prod/a.zip?userProject=p", ""))
}
