package cli

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sallyport.dev/sallyport/internal/mcp"
	"sallyport.dev/sallyport/test/testenv"
)

// fakeToolServer is an MCP server that lists tools and passes every call to handleCall.
type fakeToolServer struct {
	tools      []mcp.Tool
	handleCall func(mcp.Call) mcp.Result
}

func (s *fakeToolServer) ListTools(context.Context) ([]mcp.Tool, error) { return s.tools, nil }
func (s *fakeToolServer) CallTool(_ context.Context, call mcp.Call) mcp.Result {
	return s.handleCall(call)
}

// startHTTP starts the server and returns its URL. A request's Authorization header must equal authorization.
func (s *fakeToolServer) startHTTP(t *testing.T, authorization string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if given := r.Header.Get("Authorization"); given != authorization {
			http.Error(w, "wrong: "+given, http.StatusUnauthorized)
			return
		}
		mcp.Serve(w, r, s)
	}))
	t.Cleanup(server.Close)
	return server.URL + "/mcp"
}

func TestImportWritesUpdatesAndNeverStoresTheCredential(t *testing.T) {
	toolServer := &fakeToolServer{tools: []mcp.Tool{{Name: "get", Description: "Gets.", InputSchema: []byte(`{"type":"object"}`)}}}
	path := filepath.Join(t.TempDir(), "shop.yaml")
	runImport := func(more ...string) commandResult {
		return runCLI(t, "", append([]string{"import", "shop", "--url", toolServer.startHTTP(t, "Bearer hunter2"), "--service", "shop:8080", "-f", path}, more...)...)
	}
	readManifest := func() commandResult {
		text, err := os.ReadFile(path)
		testenv.RequireNoError(t, err)
		return commandResult{out: string(text)}
	}
	const header = "--header=Authorization: Bearer hunter2"

	runImport().expectOutput(t, 2, "401", "--header")
	runImport(header+"3").expectOutput(t, 2, "401").expectNoOutput(t, "hunter2")
	runImport(header).expectOutput(t, 0, "+ get", "Wrote")
	readManifest().expectOutput(t, 0, "serviceRef: {name: shop, port: 8080}", "path: /mcp", `prefix: "Bearer "`).expectNoOutput(t, "hunter2", "127.0.0.1")
	runImport(header, "--dry-run").expectOutput(t, 0, "up to date")

	toolServer.tools[0].Description = "Gets.\x1b[2J More."
	runImport(header, "--dry-run").expectOutput(t, 1, "More.").expectNoOutput(t, "\x1b")
	readManifest().expectNoOutput(t, "More.")
	testenv.RequireNoError(t, os.Chmod(path, 0o600))
	runImport(header).expectOutput(t, 0)
	readManifest().expectOutput(t, 0, "More.")
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 {
		t.Errorf("the file is now %v, %v", info, err)
	}
}

func TestImportRunsAStdioCommand(t *testing.T) {
	const server = `read -r _; echo '{"id":1,"result":{"protocolVersion":"2025-06-18"}}'; read -r _; read -r _
echo '{"id":2,"result":{"tools":[{"name":"ls","inputSchema":{"type":"object"}}]}}'; read -r _ # $(ls)`
	runCLI(t, "", "import", "files", "--image", "files:1", "--", "sh", "-c", server).expectOutput(t, 0, "image: files:1", "name: ls", "# $$(ls)")
	runCLI(t, "", "import", "files", "--", "sh", "-c", server).expectOutput(t, 2, "--image")
	runCLI(t, "", "import", "files", "--", "sh", "-c", "echo no key >&2").expectOutput(t, 2, "no key", "process has exited")
}

func TestImportedAPIIsEvaluatedLikeAnyOtherServer(t *testing.T) {
	const api = "openapi: 3.1.0\npaths: {'/pets/{id}': {get: {operationId: getPet, parameters: [{name: id, in: path, schema: {type: string}}]}}}"
	path := writeTempFile(t, "pets.yaml", `{apiVersion: sallyport.dev/v1alpha1, kind: AgentWorkspace, metadata: {name: vet}, spec: {}}
---
{apiVersion: sallyport.dev/v1alpha1, kind: ToolGrant, metadata: {name: vet}, spec: {workspaces: {names: [vet]}, serverRef: {name: pets}, rules: [{name: get, tools: [getPet]}]}}`)
	runCLI(t, api, "import", "pets", "--openapi", "-", "-f", path).expectOutput(t, 2, "--url")
	runCLI(t, api, "import", "pets", "--openapi", "-", "-f", path, "--url", "https://pets.test", "--accept-hints").expectOutput(t, 0)
	check := func(id string) commandResult {
		return runCLI(t, `{"tool":"getPet","arguments":{"id":"`+id+`"}}`, "check", "-f", path, "--workspace", "vet", "--call", "-")
	}
	check("rex").expectOutput(t, 0)
	check("../admin").expectOutput(t, 1, "INVALID_ARGUMENT_VALUE", "no slash")
}

func TestImportKeepsThePathOfARelativeServer(t *testing.T) {
	const api = "openapi: 3.0.3\nservers: [{url: /api/v3}]\npaths: {/pets: {get: {}}}"
	for flag, expected := range map[string]string{
		"--service=pets:80": "path: /api/v3", "--url=https://pets.test": "https://pets.test/api/v3", "--url=https://pets.test/beta": "https://pets.test/beta'",
	} {
		t.Run(flag, func(t *testing.T) {
			runCLI(t, api, "import", "pets", "--openapi", "-", flag).expectOutput(t, 0, expected)
		})
	}
	runCLI(t, api, "import", "pets", "--openapi", "-").expectOutput(t, 2, "--url")
}

func TestImportLeavesAFileThatItCannotUpdate(t *testing.T) {
	url := (&fakeToolServer{tools: []mcp.Tool{{Name: "get", InputSchema: []byte(`{"type":"object"}`)}}}).startHTTP(t, "")
	const head = "apiVersion: sallyport.dev/v1alpha1\nkind: ToolServer\nmetadata: {name: shop}\n"
	for text, expected := range map[string]string{
		"kind: A\n---\nkind: [":                            "line 3",
		"openapi: 3.0.3":                                   "not a Kubernetes object",
		head + "---\n" + head:                              "more than one",
		head + "spec: {mcp: {urll: x}}":                    "urll",
		head + "spec: {mcp: {url: x}, tools: {name: get}}": "must be a list",
	} {
		t.Run(expected, func(t *testing.T) {
			path := writeTempFile(t, "shop.yaml", text)
			runCLI(t, "", "import", "shop", "--url", url, "-f", path).expectOutput(t, 2, expected)
			if after, _ := os.ReadFile(path); string(after) != text {
				t.Errorf("the file became %s", after)
			}
		})
	}
	for _, address := range []string{strings.Replace(url, "//", "//ada:hunter2@", 1), url + "?apiKey=hunter2"} {
		runCLI(t, "", "import", "shop", "--url", address).expectOutput(t, 2, "--header").expectNoOutput(t, "hunter2")
	}
	runCLI(t, "", "import", "shop", "--url", url+"?region=eu").expectOutput(t, 0, "region=eu")
}
