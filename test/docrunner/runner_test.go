package docrunner

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sallyport.dev/sallyport/test/testenv"
)

func TestRunnerExecutesEachBlockExceptSkippedSections(t *testing.T) {
	page := strings.ReplaceAll(`## Start
~~~sh
exit 1
~~~
## Work
~~~yaml
# config/name.yaml
name: coder
~~~
### A subsection
~~~console
$ cat config/name.yaml; touch transcript; exit 1
name: …
~~~
## Finish
~~~sh
echo "$GREETING" >script
~~~
## Clean up
~~~sh
exit 1
~~~
`, "~~~", "```")
	runner := &Runner{Dir: t.TempDir(), t: t, remaining: parseBlocks(page)}
	runner.AddEnv("GREETING=hello")
	runner.SkipSection("Start")
	runner.SkipSection("Clean up")
	if blocks := runner.RunThroughSection("Work"); len(blocks) != 2 {
		t.Errorf("RunThroughSection returned %q, expected 2 blocks", blocks)
	}
	runner.RunRemainingBlocks()
	for name, expected := range map[string]string{"config/name.yaml": "name: coder\n", "transcript": "", "script": "hello\n"} {
		content, err := os.ReadFile(filepath.Join(runner.Dir, name))
		testenv.RequireNoError(t, err)
		if string(content) != expected {
			t.Errorf("%s contains %q, expected %q", name, content, expected)
		}
	}
}

func TestFindMissingLine(t *testing.T) {
	const output = "NAME    READY\nnotes   False   no such tool\n"
	for _, test := range []struct{ name, expected, missing string }{
		{"different column widths", "notes False  no such tool", ""},
		{"ellipsis", "NAME …\n… such …", ""},
		{"prefix without an ellipsis", "notes False", "notes False"},
		{"second line differs", "NAME READY\nnotes True …", "notes True …"},
		{"regular expression syntax is literal", "notes .*", "notes .*"},
	} {
		t.Run(test.name, func(t *testing.T) {
			if line, isMissing := findMissingLine(test.expected, output); line != test.missing || isMissing != (test.missing != "") {
				t.Errorf("got %q, %t; expected %q", line, isMissing, test.missing)
			}
		})
	}
}
