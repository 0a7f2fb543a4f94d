// Package docs checks that the links and the test names in the Markdown files resolve.
package docs

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sallyport.dev/sallyport/test/testenv"
)

var (
	repository  = os.DirFS(testenv.ResolvePath())
	ignoredDirs = []string{".cluster", ".git", "bin", "dist", "node_modules"}

	codeBlock  = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	codeSpan   = regexp.MustCompile("`[^`\n]*`")
	link       = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading    = regexp.MustCompile(`(?m)^#+ (.+)$`)
	notInSlug  = regexp.MustCompile(`[^\pL\pN _-]`)
	testFunc   = regexp.MustCompile(`(?m)^func ((?:Test|Fuzz|Benchmark)\w+)\(`)
	citedTest  = regexp.MustCompile(`\b((?:Test|Fuzz|Benchmark)[A-Z]\w+)`)
	runPattern = regexp.MustCompile(`go test [^\n]*-run[ =](\w+)`)
)

// readFilesWithSuffix returns the content of each source file whose name ends in suffix, by path.
func readFilesWithSuffix(t *testing.T, suffix string) map[string]string {
	t.Helper()
	files := map[string]string{}
	testenv.RequireNoError(t, fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case entry.IsDir() && slices.Contains(ignoredDirs, entry.Name()):
			return fs.SkipDir
		case strings.HasSuffix(name, suffix):
			var text []byte
			text, err = fs.ReadFile(repository, name)
			files[name] = string(text)
		}
		return err
	}))
	if len(files) == 0 {
		t.Fatalf("no file ends in %s", suffix)
	}
	return files
}

// findFirstGroups returns the first capture group of each match of pattern in text.
func findFirstGroups(pattern *regexp.Regexp, text string) (groups []string) {
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		groups = append(groups, match[1])
	}
	return groups
}

// hasAnchor reports whether page has a heading whose anchor, by GitHub's rules, is anchor.
func hasAnchor(page, anchor string) bool {
	return slices.ContainsFunc(findFirstGroups(heading, codeBlock.ReplaceAllString(page, "")), func(title string) bool {
		return strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(title), ""), " ", "-") == anchor
	})
}

func TestEveryRelativeLinkResolves(t *testing.T) {
	pages := readFilesWithSuffix(t, ".md")
	for name, page := range pages {
		prose := codeSpan.ReplaceAllString(codeBlock.ReplaceAllString(page, ""), "")
		for _, target := range findFirstGroups(link, prose) {
			if strings.Contains(target, ":") {
				continue
			}
			relative, anchor, _ := strings.Cut(target, "#")
			file := name
			if relative != "" {
				file = path.Join(path.Dir(name), relative)
			}
			if _, err := fs.Stat(repository, file); err != nil {
				t.Errorf("%s links to %s: %v", name, target, err)
			} else if anchor != "" && !hasAnchor(pages[file], anchor) {
				t.Errorf("%s links to %s, but %s has no such heading", name, target, file)
			}
		}
	}
}

func TestEveryCitedTestExists(t *testing.T) {
	var tests []string
	for _, source := range readFilesWithSuffix(t, "_test.go") {
		tests = append(tests, findFirstGroups(testFunc, source)...)
	}
	for name, page := range readFilesWithSuffix(t, ".md") {
		for _, cited := range findFirstGroups(citedTest, page) {
			if !slices.Contains(tests, cited) {
				t.Errorf("%s cites %s, which does not exist", name, cited)
			}
		}
		for _, part := range findFirstGroups(runPattern, page) {
			if !slices.ContainsFunc(tests, func(test string) bool { return strings.Contains(test, part) }) {
				t.Errorf("%s says to use -run %s, which selects no test", name, part)
			}
		}
	}
}
