// Package docrunner executes the code blocks of a page under docs/, so that a test fails when the page is wrong.
//
// A block's language selects what is done with it:
//
//   - sh is run by bash, and must succeed.
//   - yaml is written to the file that its first line names, as in "# agent.yaml".
//   - console is a transcript. Each "$ " command is retried until its output includes the lines below it.
//   - dockerfile is ignored. The development cluster has no Docker, so the test builds the image itself.
package docrunner

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"sallyport.dev/sallyport/test/testenv"
)

// scriptTimeout allows for a release build with a cold cache.
const scriptTimeout = 30 * time.Minute

// Runner executes the blocks of one page in order. Each script runs in a new shell. Its methods fail the test on error.
type Runner struct {
	// Dir is the working directory. It defaults to an empty directory outside the repository.
	Dir string

	t         testing.TB
	page      string
	env       []string
	remaining []Block
}

// New returns a Runner for page, a path relative to docs/, whose commands use the file kubeconfig. replacements are
// pairs of old and new strings that are substituted in the page, such as a public host and its test double.
func New(t testing.TB, page, kubeconfig string, replacements ...string) *Runner {
	t.Helper()
	markdown, err := os.ReadFile(testenv.ResolvePath("docs", page))
	testenv.RequireNoError(t, err)
	return &Runner{
		Dir: t.TempDir(), t: t, page: page,
		env:       []string{"KUBECONFIG=" + kubeconfig, "KUBECACHEDIR=" + t.TempDir()},
		remaining: parseBlocks(strings.NewReplacer(replacements...).Replace(string(markdown))),
	}
}

// AddEnv adds variables, each of the form NAME=value, to the environment of later commands.
func (r *Runner) AddEnv(variables ...string) { r.env = append(r.env, variables...) }

// PrependPath puts dir first on the PATH, followed by the repository's bin/, which has kubectl and helm.
func (r *Runner) PrependPath(dir string) {
	r.AddEnv("PATH=" + strings.Join([]string{dir, testenv.ResolvePath("bin"), os.Getenv("PATH")}, string(os.PathListSeparator)))
}

// BuildCLI builds the sallyport CLI from the working tree into dir.
func (r *Runner) BuildCLI(dir string) {
	r.t.Helper()
	r.MustRunScript(fmt.Sprintf("go build -C %q -o %q ./cmd/sallyport", testenv.ResolvePath(), filepath.Join(dir, "sallyport")))
}

// SkipSection discards the blocks under the level-2 heading section, which must have some.
func (r *Runner) SkipSection(section string) {
	r.t.Helper()
	r.findSectionEnd(section)
	r.remaining = slices.DeleteFunc(r.remaining, func(block Block) bool { return block.Section == section })
}

// RunThroughSection executes the remaining blocks up to the end of the level-2 heading section, and returns them.
func (r *Runner) RunThroughSection(section string) []Block {
	r.t.Helper()
	end := r.findSectionEnd(section)
	blocks := r.remaining[:end]
	r.remaining = r.remaining[end:]
	for _, block := range blocks {
		switch block.Language {
		case "sh":
			r.MustRunScript(block.Text)
		case "yaml":
			r.writeFile(block.Text)
		case "console":
			r.runTranscript(block.Text)
		case "dockerfile":
		default:
			r.t.Fatalf("%s has a block in the unsupported language %q:\n%s", r.page, block.Language, block.Text)
		}
	}
	return blocks
}

// RunRemainingBlocks executes the rest of the page, which must have a block left.
func (r *Runner) RunRemainingBlocks() {
	r.t.Helper()
	if len(r.remaining) == 0 {
		r.t.Fatalf("%s has no blocks left", r.page)
	}
	r.RunThroughSection(r.remaining[len(r.remaining)-1].Section)
}

// findSectionEnd returns the index in r.remaining after the last block of section.
func (r *Runner) findSectionEnd(section string) int {
	r.t.Helper()
	for i, block := range slices.Backward(r.remaining) {
		if block.Section == section {
			return i + 1
		}
	}
	r.t.Fatalf("%s has no blocks left under the heading %q", r.page, section)
	return 0
}

// MustRunScript runs script as if it were an sh block of the page, and logs its output.
func (r *Runner) MustRunScript(script string) {
	r.t.Helper()
	output, err := r.runScript(script)
	r.t.Logf("$ %s\n%s", strings.TrimSpace(script), output)
	testenv.RequireNoError(r.t, err)
}

func (r *Runner) runScript(script string) (string, error) {
	ctx, cancel := context.WithTimeout(r.t.Context(), scriptTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "bash", "-euo", "pipefail", "-c", script)
	cmd.Dir, cmd.WaitDelay = r.Dir, time.Second
	cmd.Env = append(cmd.Environ(), r.env...)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func (r *Runner) writeFile(block string) {
	r.t.Helper()
	name, content, _ := strings.Cut(strings.TrimPrefix(block, "# "), "\n")
	path := filepath.Join(r.Dir, name)
	testenv.RequireNoError(r.t, os.MkdirAll(filepath.Dir(path), 0o700))
	testenv.RequireNoError(r.t, os.WriteFile(path, []byte(content), 0o600))
}

func (r *Runner) runTranscript(transcript string) {
	r.t.Helper()
	for _, entry := range strings.Split("\n"+transcript, "\n$ ")[1:] {
		command, expected, _ := strings.Cut(strings.TrimSpace(entry), "\n")
		testenv.WaitUntil(r.t, func() error {
			output, _ := r.runScript(command) // A denied call has a nonzero exit code, and the page shows its message.
			if line, isMissing := findMissingLine(expected, output); isMissing {
				return fmt.Errorf("the output of %s has no line that matches\n%s\nIt is:\n%s", command, line, output)
			}
			r.t.Logf("$ %s\n%s", command, output)
			return nil
		})
	}
}
