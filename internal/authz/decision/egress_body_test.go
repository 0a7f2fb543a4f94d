package decision

import (
	"fmt"
	"strings"
	"testing"

	"sallyport.dev/sallyport/api/v1alpha1"
)

// historyRules both check the sources of the blocks in a conversation, and read nothing in a tool's input.
var historyRules = map[string]string{
	"preset": `{name: model, preset: anthropic}`,
	"where": `{name: model, host: api.anthropic.com, methods: [POST], effect: Read, where: [{argument: /messages, schema: {
		type: array, items: {$ref: "#/$defs/block"}, $defs: {block: {properties: {
		source: {properties: {type: {enum: [base64, text]}}}, content: {items: {$ref: "#/$defs/block"}, $ref: "#/$defs/block"}}}}}}]}`,
}

func decidePost(w *Workspace, path, body string) Result {
	request := newHTTPSGet("api.anthropic.com", path)
	request.Path, request.Query, _ = strings.Cut(path, "?")
	request.Method, request.Body = "POST", &Body{Bytes: []byte(body)}
	return decideEgress(w, request)
}

// buildHistory returns a conversation of callCount tool calls with this input, which ends with lastBlock.
func buildHistory(callCount int, input, lastBlock string) string {
	call := `{"role":"assistant","content":[{"type":"text","text":"Next step."},{"type":"tool_use","id":"toolu_1","name":"run","input":` + input +
		`}]},{"role":"user","content":[{"tool_use_id":"toolu_1","type":"tool_result","content":[{"type":"text","text":"ok"}]}]},`
	return `{"model":"m","messages":[` + strings.Repeat(call, callCount) + `{"role":"user","content":[` + lastBlock + `]}]}`
}

const textBlock = `{"type":"text","text":"Go on."}`

func TestValuesThatNoRuleReadsMayBeAmbiguous(t *testing.T) {
	for ruleName, rule := range historyRules {
		w := newEgressWorkspace(t, rule)
		for _, c := range []struct {
			name, input string
			callCount   int
		}{
			{"keys that differ in case", `{"env":{"http_proxy":"","HTTP_PROXY":""}}`, 1},
			{"duplicate keys", `{"a":1,"a":2}`, 1},
			{"huge numbers", `{"id":18446744073709551617,"size":1e999999999}`, 1},
			{"unpaired surrogate", `{"text":"\ud83d"}`, 1},
			{"deep nesting", strings.Repeat(`{"a":`, 200) + "1" + strings.Repeat("}", 200), 1},
			{"a million values", `{"rows":[` + strings.Repeat("0,", 1_100_000) + `0]}`, 1},
			{"5,800 tool calls", `{"command":"ls","timeout":1}`, 5800},
		} {
			t.Run(ruleName+"/"+c.name, func(t *testing.T) {
				if result := decidePost(w, "/v1/messages", buildHistory(c.callCount, c.input, textBlock)); result.IsDenied() {
					t.Errorf("got %s", result)
				}
				control := buildHistory(c.callCount, c.input, `{"type":"image","source":{"type":"url"}}`)
				if result := decidePost(w, "/v1/messages", control); result.Reason != v1alpha1.ReasonArgumentNotAllowed {
					t.Errorf("with an image by URL at the end, got %s", result)
				}
			})
		}
	}
}

func TestValuesThatARuleReadsMustBeUnambiguous(t *testing.T) {
	for ruleName, rule := range historyRules {
		w := newEgressWorkspace(t, rule)
		for name, block := range map[string]string{
			"duplicate type":            `{"type":"image","source":{"type":"base64","type":"url"}}`,
			"escaped duplicate type":    `{"type":"image","source":{"type":"base64","\u0074ype":"url"}}`,
			"type in another case":      `{"type":"image","source":{"type":"base64","Type":"url"}}`,
			"duplicate source":          `{"type":"image","source":{"type":"url"},"source":{"type":"base64"}}`,
			"source with a long s":      `{"type":"image","ſource":{"type":"url"}}`,
			"unpaired surrogate in key": `{"type":"image","source\ud800":{"type":"url"}}`,
			"invalid UTF-8":             "{\"type\":\"text\",\"text\":\"\xe0\"}",
			"invalid syntax":            `{"type":"tool_use","input":{"a":01}}`,
		} {
			t.Run(ruleName+"/"+name, func(t *testing.T) {
				if result := decidePost(w, "/v1/messages", buildHistory(1, "{}", block)); !result.IsDenied() {
					t.Errorf("got %s", result)
				}
			})
		}
	}
}

func BenchmarkConversation(b *testing.B) {
	for ruleName, rule := range historyRules {
		for _, inputSize := range []int{20, 2000} {
			input := `{"command":"` + strings.Repeat("x", inputSize) + `"}`
			w, body := newEgressWorkspace(b, rule), buildHistory(1_000_000/(len(input)+230), input, textBlock)
			b.Run(fmt.Sprintf("%s/input=%d", ruleName, inputSize), func(b *testing.B) {
				b.SetBytes(int64(len(body)))
				b.ReportAllocs()
				for b.Loop() {
					if result := decidePost(w, "/v1/messages", body); result.IsDenied() {
						b.Fatal(result)
					}
				}
			})
		}
	}
}
