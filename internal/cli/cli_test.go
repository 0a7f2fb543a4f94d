package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sallyport.dev/sallyport/test/testenv"
)

const manifestsPath = "testdata/shop.yaml"

// commandResult is the exit status and the output of a command.
type commandResult struct {
	status      int
	out, errOut string
}

// runCLI runs a command line in this process.
func runCLI(t *testing.T, stdin string, args ...string) commandResult {
	t.Helper()
	var out, errOut strings.Builder
	status := Run(t.Context(), append([]string{"sallyport"}, args...), strings.NewReader(stdin), &out, &errOut)
	return commandResult{status, out.String(), errOut.String()}
}

// expectOutput fails the test unless the command exited with status and printed each of texts.
func (o commandResult) expectOutput(t *testing.T, status int, texts ...string) commandResult {
	t.Helper()
	if o.status != status {
		t.Fatalf("exit status %d, expected %d\n%s%s", o.status, status, o.out, o.errOut)
	}
	for _, text := range texts {
		if !strings.Contains(o.out+o.errOut, text) {
			t.Fatalf("the output lacks %q:\n%s%s", text, o.out, o.errOut)
		}
	}
	return o
}

// expectNoOutput fails the test if the command printed any of the texts.
func (o commandResult) expectNoOutput(t *testing.T, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if strings.Contains(o.out+o.errOut, text) {
			t.Fatalf("the output has %q:\n%s%s", text, o.out, o.errOut)
		}
	}
}

func writeTempFile(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	testenv.RequireNoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// writeEditedManifests writes a copy of manifestsPath, edited by the old and new pairs in replacements, and returns its path.
func writeEditedManifests(t *testing.T, replacements ...string) string {
	t.Helper()
	text, err := os.ReadFile(manifestsPath)
	testenv.RequireNoError(t, err)
	return writeTempFile(t, "shop.yaml", strings.NewReplacer(replacements...).Replace(string(text)))
}
