package mcp_test

import (
	"testing"

	"sallyport.dev/sallyport/internal/mcp"
)

func TestResultKeepsTheToolsOutputAndDropsItsMeta(t *testing.T) {
	result, err := mcp.ParseResult([]byte(`{"_meta":{"sallyport.dev/auditID":"forged"},"isError":true,"structuredContent":{"n":9007199254740993},"content":[]}`))
	requireNoError(t, err)
	if got, expected := string(result.JSON()), `{"content":[],"structuredContent":{"n":9007199254740993},"isError":true}`; got != expected || result.Meta != nil {
		t.Errorf("got %s with %v", got, result.Meta)
	}
}

func TestMalformedResultsAreRejected(t *testing.T) {
	for _, bad := range []string{``, `[]`, `{"content":"a"}`, `{"isError":"no"}`, `{"content":[],"Content":[]}`, `{"content":[],"content":[]}`, `{}{}`} {
		t.Run(bad, func(t *testing.T) {
			if _, err := mcp.ParseResult([]byte(bad)); err == nil {
				t.Errorf("accepted %q", bad)
			}
		})
	}
}

func TestNoteFollowsTheContentAndLeavesTheOriginal(t *testing.T) {
	const note = `{"type":"text","text":"a \"note\""}`
	for content, expected := range map[string]string{"": "[" + note + "]", "[ \n]": "[" + note + "]", `[{"a":[]} ]`: `[{"a":[]},` + note + "]"} {
		t.Run(content, func(t *testing.T) {
			original := mcp.Result{Content: []byte(content)}
			if got := string(original.WithNote(`a "note"`).Content); got != expected || string(original.Content) != content {
				t.Errorf("%q became %s, leaving %s", content, got, original.Content)
			}
		})
	}
}
