package docrunner

import (
	"regexp"
	"slices"
	"strings"
)

// Block is a fenced code block of a Markdown page.
type Block struct {
	// Section is the nearest level-2 heading above the block.
	Section        string
	Language, Text string
}

var headingOrBlock = regexp.MustCompile("(?ms)^## ([^\n]*)$|^```(\\w*)\n(.*?)^```$")

func parseBlocks(markdown string) (blocks []Block) {
	var section string
	for _, match := range headingOrBlock.FindAllStringSubmatch(markdown, -1) {
		if match[1] != "" {
			section = match[1]
		} else {
			blocks = append(blocks, Block{Section: section, Language: match[2], Text: match[3]})
		}
	}
	return blocks
}

// findMissingLine returns the first line of expected that matches no line of output. In expected, … matches any
// text. Runs of whitespace are equivalent, so that the width of a table's columns does not matter.
func findMissingLine(expected, output string) (line string, isMissing bool) {
	outputLines := splitNormalizedLines(output)
	for _, line := range splitNormalizedLines(expected) {
		pattern := regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(line), "…", ".*") + "$")
		if !slices.ContainsFunc(outputLines, pattern.MatchString) {
			return line, true
		}
	}
	return "", false
}

// splitNormalizedLines returns the lines of text, trimmed, with each run of whitespace replaced by one space.
func splitNormalizedLines(text string) []string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = strings.Join(strings.Fields(line), " ")
	}
	return lines
}
