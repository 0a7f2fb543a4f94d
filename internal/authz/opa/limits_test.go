package opa

import (
	"encoding/json"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"
)

// evaluateCondition returns the findings or the error of a policy that denies if condition holds. In condition and
// helpers, a is the call's arguments. The timeout is long, so that the result does not depend on the machine's load.
func evaluateCondition(t *testing.T, condition, helpers string, arguments map[string]any) string {
	t.Helper()
	return evaluateWithTimeout(t, time.Minute, condition, helpers, arguments)
}

func evaluateWithTimeout(t *testing.T, timeout time.Duration, condition, helpers string, arguments map[string]any) string {
	t.Helper()
	p := compileRego("import input.call.arguments as a\ndeny contains \"matched\" if { " + condition + " }\n" + helpers)
	if errs := p.Validate(); len(errs) > 0 {
		t.Fatalf("failed to compile %s: %v", condition, errs)
	}
	p.engine.(*embeddedEngine).timeout = timeout
	findings, err := p.EvaluateInput(t.Context(), evaluationTime, map[string]any{"call": map[string]any{"arguments": arguments}}, nil)
	if err != nil {
		return "error: " + err.Error()
	}
	return fmt.Sprint(findings.Deny)
}

func buildList(count int, buildItem func(index int) any) []any {
	items := make([]any, count)
	for index := range items {
		items[index] = buildItem(index)
	}
	return items
}

func buildNames(count int) []any {
	return buildList(count, func(index int) any { return fmt.Sprint("name", index) })
}

// buildLayeredGraph returns a graph with two vertices in each layer, and so 2^layers paths from the vertex "0a".
func buildLayeredGraph(layers int) map[string]any {
	graph := map[string]any{}
	for layer := range layers {
		next := []any{fmt.Sprint(layer+1, "a"), fmt.Sprint(layer+1, "b")}
		graph[fmt.Sprint(layer, "a")], graph[fmt.Sprint(layer, "b")] = next, next
	}
	return graph
}

func buildAliasDocument(textBytes, aliases int) string {
	return "text: &t " + strings.Repeat("x", textBytes) + "\ncopies: [" + strings.Repeat("*t,", aliases) + "]"
}

func readAllocatedBytes() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.TotalAlloc
}

func TestAmplifyingPolicyFailsInBoundedMemory(t *testing.T) {
	const memory, duration, digits = "over 64 MiB of memory", "too large for the time limit", "over 2000 digits"
	long, names := strings.Repeat("x", 100_000), buildNames(5000)
	for name, c := range map[string]struct {
		condition, helpers string
		ordinary, costly   any
		expected           string
	}{
		"yaml.unmarshal":        {`yaml.unmarshal(a.x).copies`, "", buildAliasDocument(100, 50), buildAliasDocument(100_000, 5000), memory},
		"yaml.is_valid":         {`yaml.is_valid(a.x)`, "", buildAliasDocument(100, 50), buildAliasDocument(100_000, 5000), memory},
		"yaml tags":             {`yaml.is_valid(a.x)`, "", "a: !!str b", "%TAG ! " + long + "\n---\n[" + strings.Repeat("!a b,", 5000) + "]", memory},
		"yaml complex keys":     {`yaml.is_valid(a.x)`, "", "a: b", "{" + strings.Repeat("[]: 1,", 3000) + "}", memory},
		"numbers.range":         {`numbers.range(1, a.x)`, "", json.Number("1000"), json.Number("1000000000"), memory},
		"numbers.range_step":    {`numbers.range_step(a.x, 0, 2)`, "", json.Number("1000"), json.Number("1e18"), memory},
		"concat":                {`concat(a.x, a.names)`, "", ", ", long, memory},
		"units.parse":           {`units.parse(a.x) > 0`, "", "1.5Gi", "1e999999", digits},
		"units.parse quoted":    {`units.parse(a.x) > 0`, "", "1e3", `1e9"99"999`, digits},
		"units.parse_bytes":     {`units.parse_bytes(a.x) > 0`, "", "10KiB", strings.Repeat("9", 500_000), digits},
		"to_number":             {`to_number(a.x) + 1 > 0`, "", "1.5e3", "1e-999999999", digits},
		"json.unmarshal number": {`json.unmarshal(a.x)[0] + 1 > 0`, "", "[1e3]", "[1e5000]", digits},
		"json.unmarshal depth":  {`json.unmarshal(a.x)`, "", "[[1]]", strings.Repeat("[", 5000) + strings.Repeat("]", 5000), "nested more than 256"},
		"json.unmarshal values": {`json.unmarshal(a.x)`, "", "[{}]", "[" + strings.Repeat("{},", 250_000) + "1]", memory},
		"bits.lsh":              {`bits.lsh(1, a.x) > 0`, "", json.Number("64"), json.Number("4000000000"), digits},
		"product":               {`product([a.x | a.names[_]]) > 0`, "", json.Number("1"), json.Number("9e18"), digits},
		"replace":               {`replace(a.long, "x", a.x)`, "", "yy", long, memory},
		"strings.replace_n":     {`strings.replace_n({"x": a.x}, a.long)`, "", "yy", long[:5000], memory},
		"regex.replace":         {`regex.replace(a.long, "x{100}", a.x)`, "", "<$0>", strings.Repeat("$0", 10_000), memory},
		"regex.match":           {`regex.match(a.x, "x")`, "", `^\pL{1,128}$`, "(?:" + long[:1000] + "){1000}", "too costly"},
		"regex.template_match":  {`regex.template_match(a.x, "x", "<", ">")`, "", `<\pL{1,128}>`, "<(?:" + long[:1000] + "){1000}>", "too costly"},
		"regex.is_valid":        {`regex.is_valid(a.x)`, "", `\pL`, strings.Repeat(`\pL`, 20_000), memory},
		"regex.globs_match":     {`regex.globs_match(a.x, "a.*b")`, "", "a[0-9]*b", strings.Repeat(".*a", 50), duration},
		"glob.match":            {`glob.match(a.x, [], "x")`, "", "{x,y}*", strings.Repeat("{", 100_000), "over 8 KiB"},
		"sprintf width":         {`sprintf(a.x, ["x"])`, "", "%-20s", strings.Repeat("%999999[1]s", 1000), memory},
		"sprintf index":         {`sprintf(a.x, [a.long])`, "", "%[1]s%[1]q", strings.Repeat("%[1]s", 5000), memory},
		"template range": {`strings.render_template(a.x, {"names": ["a", "b"]})`, "",
			`{{range $i, $n := .names}}{{printf "%d %s" $i $n}}{{end}}`, `{{range 1000000000}}x{{end}}`, memory},
		"template doubling": {`strings.render_template(a.x, {})`, "",
			`{{$a := "x"}}{{print $a $a}}`, `{{$a := "x"}}{{range 40}}{{$a = print $a $a}}{{end}}`, "has no bound"},
		"net.cidr_expand": {`net.cidr_expand(a.x)`, "", "192.0.2.0/24", "2001:db8::/64", memory},
		"net.cidr_contains_matches": {`net.cidr_contains_matches(a.x, a.x)`, "",
			[]any{"192.0.2.0/24"}, buildList(2000, func(int) any { return "192.0.2.0/24" }), duration},
		"graph.reachable_paths":     {`graph.reachable_paths(a.x, ["0a"])`, "", buildLayeredGraph(5), buildLayeredGraph(40), duration},
		"json.marshal":              {`json.marshal([a.x | a.names[_]])`, "", "x", long, memory},
		"json.marshal_with_options": {`json.marshal_with_options(a.names, {"indent": a.x})`, "", "  ", long, memory},
		"json.patch": {`json.patch({"a": [1]}, a.x)`, "",
			[]any{map[string]any{"op": "copy", "from": "/a", "path": "/a/0"}},
			buildList(40, func(int) any { return map[string]any{"op": "copy", "from": "/a", "path": "/a/0"} }), duration},
		"urlquery.encode_object": {`urlquery.encode_object({a.x: a.names})`, "", "key", long, memory},
		"indexof_n":              {`indexof_n(a.long, a.x)`, "", "xy", long[:50_000], duration},
		"graphql.parse_query":    {`graphql.parse_query(a.x)`, "", "{a{b}}", strings.Repeat("{a", 300_000), memory},
		"rego.parse_module":      {`rego.parse_module("p", a.x)`, "", "package p", "package p\nx := " + strings.Repeat("[", 10_000), "nested too deeply"},
		"time zone":              {`time.clock([0, a.x])`, "", "UTC", "./././UTC", "IANA name"},

		"array comprehension":  {`[[x, y] | some x in a.x; some y in a.x]`, "", names[:100], names, memory},
		"object comprehension": {`{x: {y: [x] | some y in a.x} | some x in a.x}`, "", names[:100], names, memory},
		"partial set":          {`count(pairs) > 0`, `pairs contains {"x": x, "y": y} if { some x in a.x; some y in a.x }`, names[:100], names, memory},
		"function cache":       {`every x in a.x { every y in a.x { f([x, y]) } }`, `f(pair) if pair[0]`, names[:100], names, memory},
		"retained strings":     {`[concat("", [a.x, name]) | some name in a.names]`, "", "x", long, memory},
		"retained substrings":  {`[substring(concat("", [a.x, name]), 0, 5) | some name in a.names]`, "", "x", long, memory},
		"repeated values":      {`[a.x | a.names[_]] != []`, "", names[:10], names, "over 1 GiB"},
		"builtin errors":       {`count([name | some name in a.names; count(a.x) > 0]) > 0`, "", "x", json.Number("1"), "eval_type_error"},
	} {
		t.Run(name, func(t *testing.T) {
			arguments := map[string]any{"x": c.ordinary, "long": long, "names": names}
			if got := evaluateCondition(t, c.condition, c.helpers, arguments); got != "[matched]" {
				t.Errorf("ordinary argument: got %s", got)
			}
			arguments["x"] = c.costly
			before := readAllocatedBytes()
			got := evaluateCondition(t, c.condition, c.helpers, arguments)
			if !strings.HasPrefix(got, "error: line ") || !strings.Contains(got, c.expected) {
				t.Errorf("costly argument: got %.200s, expected the line and %q", got, c.expected)
			}
			if allocated := (readAllocatedBytes() - before) >> 20; allocated > 160 {
				t.Errorf("costly argument: allocated %d MiB, garbage included", allocated)
			}
		})
	}
}

func TestDoublingLiteralsAreRejected(t *testing.T) {
	for doublings, expected := range map[int]string{5: "[matched]", 19: errMemoryLimit.Error()} {
		condition := "v0 := a.x\n"
		for index := range doublings {
			condition += fmt.Sprintf("v%d := [v%d, v%[2]d]\n", index+1, index)
		}
		if got := evaluateCondition(t, condition, "", map[string]any{"x": "x"}); !strings.HasSuffix(got, expected) {
			t.Errorf("%d doublings: got %s, expected %s", doublings, got, expected)
		}
	}
}

func TestLargeMessagesAreRejected(t *testing.T) {
	p := compileRego(`deny contains [name, input.call.arguments.text] if some name in input.call.arguments.names`)
	for name, c := range map[string]struct {
		textBytes int
		expected  error
	}{"short": {10, nil}, "long": {100_000, errMemoryLimit}} {
		t.Run(name, func(t *testing.T) {
			arguments := map[string]any{"text": strings.Repeat("x", c.textBytes), "names": buildNames(1000)}
			if _, err := p.EvaluateInput(t.Context(), evaluationTime, map[string]any{"call": map[string]any{"arguments": arguments}}, nil); fmt.Sprint(err) != fmt.Sprint(c.expected) {
				t.Errorf("got %v, expected %v", err, c.expected)
			}
		})
	}
}

// Without the timeout's checks, each of these takes minutes or hours.
func TestTimeoutInterruptsSlowBuiltin(t *testing.T) {
	arguments := map[string]any{"text": strings.Repeat("a", 700_000)}
	for name, condition := range map[string]string{
		"regex.match":  `regex.match("(?:a?a?a?a?a?a?a?a?a?){1000}b", a.text)`,
		"regex.find_n": `regex.find_n("a*b|a", a.text, -1)`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if got := evaluateWithTimeout(t, 100*time.Millisecond, condition, "", arguments); got != "error: "+errTimeout.Error() {
				t.Errorf("got %s, expected the timeout", got)
			}
		})
	}
}

// OPA's own implementations take exponential or polynomial time for these.
func TestReplacedBuiltinsTakeLinearTime(t *testing.T) {
	arguments := map[string]any{"graph": buildLayeredGraph(50), "text": strings.Repeat("a", 60) + "cb", "glob": strings.Repeat("{a,?}", 60) + "b"}
	for name, condition := range map[string]string{
		"graph.reachable": `count(graph.reachable(a.graph, ["0a"])) == 99`,
		"glob.match":      `not glob.match(a.glob, [], a.text)`,
	} {
		t.Run(name, func(t *testing.T) {
			if got := evaluateCondition(t, condition, "", arguments); got != "[matched]" {
				t.Errorf("got %s", got)
			}
		})
	}
}

func TestPatternCachesRetainBoundedMemory(t *testing.T) {
	readLiveHeap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before := readLiveHeap()
	for index := range 40 {
		arguments := map[string]any{"pattern": fmt.Sprintf(`^[\pL\pN]{1,128}(?:#%d)?$`, index)}
		if got := evaluateCondition(t, `regex.match(a.pattern, "x"); regex.find_n(a.pattern, "x", 1) == ["x"]`, "", arguments); got != "[matched]" {
			t.Fatalf("got %s", got)
		}
	}
	if retained := (readLiveHeap() - before) >> 20; retained > 16 {
		t.Errorf("40 patterns retain %d MiB", retained)
	}
}

func TestOrdinaryPolicyHandlesLargeArguments(t *testing.T) {
	arguments := map[string]any{
		"text":  strings.Repeat("Some words. ", 50_000),
		"words": buildNames(120),
		"rows":  buildList(5000, func(index int) any { return map[string]any{"id": json.Number(fmt.Sprint(index)), "path": "a/b/c"} }),
	}
	for name, condition := range map[string]string{
		"temporary strings": `every word in a.words { not contains(trim_left(a.text, "S"), word) }`,
		"split":             `count(split(a.text, " ")) > 1000`,
		"regex":             `not regex.match("AKIA[0-9A-Z]{16}", a.text)`,
		"filters":           `count([row | some row in a.rows; row.id >= 0]) == count({row.id | some row in a.rows; split(row.path, "/")[0] == "a"})`,
		"walk":              `count([value | walk(a, [_, value]); is_string(value)]) > 5000`,
		"json":              `json.unmarshal(json.marshal(a)) == a`,
	} {
		t.Run(name, func(t *testing.T) {
			if got := evaluateCondition(t, condition, "", arguments); got != "[matched]" {
				t.Errorf("got %s", got)
			}
		})
	}
}

func TestLargeEvaluationsWaitForASlot(t *testing.T) {
	var holders []*meter
	for range cap(largeEvaluationSlots) {
		m := &meter{}
		if err := m.holdMemory(smallMemoryBytes + 1); err != nil {
			t.Fatal(err)
		}
		holders = append(holders, m)
	}
	releaseSlots := sync.OnceFunc(func() {
		for _, m := range holders {
			m.releaseSlot()
		}
	})
	defer releaseSlots()
	const small, large = `numbers.range(1, 100)`, `numbers.range(1, 20000)`
	if got := evaluateCondition(t, small, "", nil); got != "[matched]" {
		t.Errorf("a small evaluation with no free slot: got %s", got)
	}
	if got := evaluateWithTimeout(t, 200*time.Millisecond, large, "", nil); got != "error: "+errTimeout.Error() {
		t.Errorf("a large evaluation with no free slot: got %s", got)
	}
	releaseSlots()
	if got := evaluateCondition(t, large, "", nil); got != "[matched]" || len(largeEvaluationSlots) > 0 {
		t.Errorf("a large evaluation with free slots: got %s, and %d slots stay taken", got, len(largeEvaluationSlots))
	}
}
