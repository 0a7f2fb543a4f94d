package opa

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gobwas/glob"
	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/rego"
	"pgregory.net/rapid"
)

// deniedBuiltins are those of OPA that a policy cannot call, by reason.
var deniedBuiltins = map[string]string{
	"reaches beyond the input": "http.send net.lookup_ip_addr opa.runtime json.match_schema json.verify_schema",
	"is not deterministic":     "rand.intn uuid.rfc4122 io.jwt.decode_verify io.jwt.encode_sign io.jwt.encode_sign_raw",
	"is not in Rego v1":        "all any cast_array cast_boolean cast_null cast_object cast_set cast_string net.cidr_overlap re_match set_diff",
	"serves only opa test":     "internal.test_case",
}

func TestEveryBuiltinIsClassifiedOnce(t *testing.T) {
	names := slices.Clone(constantMemoryBuiltins)
	for group := range estimatedBuiltins {
		names = append(names, strings.Fields(group)...)
	}
	for name := range replacedBuiltins {
		names = append(names, name)
	}
	for _, group := range deniedBuiltins {
		names = append(names, strings.Fields(group)...)
	}
	counts := map[string]int{}
	for _, name := range names {
		counts[name]++
	}
	for _, builtin := range ast.DefaultBuiltins {
		if counts[builtin.Name] != 1 {
			t.Errorf("%s is classified %d times; read its implementation, and list it once in builtins.go or deniedBuiltins", builtin.Name, counts[builtin.Name])
		}
		if allowedBuiltins[builtin.Name] && builtin.Nondeterministic && builtin != ast.NowNanos {
			t.Errorf("%s is allowed, and is not deterministic", builtin.Name)
		}
		delete(counts, builtin.Name)
	}
	if len(counts) > 0 {
		t.Errorf("OPA has no builtins %v", counts)
	}
	if errs := compileRego(`deny contains "x" if ` + retainBuiltin.Name + `(1, true)`).Validate(); !strings.Contains(fmt.Sprint(errs), "undefined function") {
		t.Errorf("got %v for a call of a builtin that is not listed", errs)
	}
}

// compareWithOPA fails unless the deny rule of rules has the same messages as in OPA with no meter, or fails in both.
func compareWithOPA(t *testing.T, rules string) (succeeded bool) {
	t.Helper()
	results, expectedErr := rego.New(rego.Module("rego", "package sallyport\n"+rules), rego.Query("data.sallyport"),
		rego.Input(sampleInput), rego.StrictBuiltinErrors(true)).Eval(t.Context())
	findings, err := compileRego(rules).EvaluateInput(t.Context(), evaluationTime, sampleInput, nil)
	if (err == nil) != (expectedErr == nil) || strings.Contains(fmt.Sprint(err), "panicked") {
		t.Fatalf("%s: got error %v, expected %v", rules, err, expectedErr)
	}
	if err != nil {
		return false
	}
	if expected, _ := extractMessages(results[0].Expressions[0].Value.(map[string]any), denyRule); !slices.Equal(findings.Deny, expected) {
		t.Fatalf("%s: got %q, expected %q", rules, findings.Deny, expected)
	}
	return len(findings.Deny) > 0
}

func TestInstrumentedRulesEvaluateAsInOPA(t *testing.T) {
	for name, rules := range map[string]string{
		"indexed comprehension": `rows := [{"k": "a", "v": 1}, {"k": "b", "v": 2}, {"k": "a", "v": 3}]
			deny contains [k, vs] if { k := rows[_].k; vs := [v | rows[i].k == k; v := rows[i].v] }`,
		"nested comprehensions": `deny contains {k: {[k, n] | some n in [1, 2]} | some k, _ in input.call.arguments}`,
		"functions": `f([x, _], "a") := {"first": x}
			f(x, "b") := x if count(x) > 5 else := [input.call.arguments.pin] if count(x) > 1 else := 0
			default g(_) := "default"
			g(x) := x if x > 1
			deny contains [f([1, 2], "a"), f([1, 2], "b"), f([], "b"), g(1), g(2)]`,
		"reference heads": `p[k].values contains v if some k, v in input.call.arguments
			q[k] := [v] if some k, v in input.call.arguments
			deny contains [p, q, p.pin.values, q.pin]`,
		"indexed rules": `default level := "none"
			level := [input.call.arguments.pin] if input.call.arguments.pin == "hunter2"
			level := "other" if input.call.arguments.pin == "x"
			deny contains level`,
		"destructuring": `deny contains [x, y, z] if { pair := [input.call.arguments.pin, 1]; [x, y] = pair; z = {"k": x}; not z = {"k": y} }`,
		"every":         `deny contains "x" if every v in input.call.arguments { w := [v]; count({x | some x in w}) == 1 }`,
		"with": `f(x) := [x]
			deny contains v if { v := [f(input.call.arguments.pin), lower("A")] with input.call.arguments.pin as 1 with lower as upper }`,
		"template string":   `deny contains $"pin {input.call.arguments.pin} {[x | some x in [1]]} {input.call.arguments.none}"`,
		"metadata":          "# METADATA\n# title: T\ndeny contains rego.metadata.rule() if { print(input.call); trace(\"x\") }",
		"walk":              `deny contains [p, v] if walk(input, [p, v])`,
		"walk with no path": `deny contains [v | walk(input, [_, v])]`,
	} {
		t.Run(name, func(t *testing.T) {
			if !compareWithOPA(t, rules) {
				t.Error("the policy has no findings")
			}
		})
	}
}

func TestMeteredBuiltinsEvaluateAsInOPA(t *testing.T) {
	for _, call := range []string{
		`regex.split("[,;]", "a,b;c")`, `regex.find_all_string_submatch_n("^(\\pL{1,9})=(.)", "ab=c", -1)`, `regex.replace("ab", "(\\pL)", "<$1>")`,
		`regex.template_match("urn.x:{[a-z]{2}}:{.*}", "urn.x:ab:c", "{", "}")`, `regex.template_match("a.{b}", "axb", "{", "}")`,
		`regex.globs_match("a.a.[0-9]+", ".b.b2359825792*594823")`, `glob.match("*.example", [], "a.b.example")`, `glob.match("*.example", null, "a.b.example")`,
		`glob.match("a/**/*.go", ["/"], "a/b/c/d.go")`, `graph.reachable({"a": ["b", "x"], "b": {"a", "c"}, "c": [], "d": []}, {"a", "y"})`,
		`graph.reachable_paths({"a": ["a", "b"], "b": ["a", "c"], "c": []}, ["a"])`, `yaml.unmarshal("a: &x {b: 1}\nc: {<<: *x}\n---\nd")`,
		`yaml.is_valid("a: [")`, `yaml.is_valid("&a [*a]")`, `yaml.marshal(input)`, `json.marshal_with_options(input, {"pretty": true})`,
		`json.patch({"a": 1}, [{"op": "copy", "from": "/a", "path": "/b"}])`, `units.parse("1.5Ei")`, `units.parse_bytes("1e3KB")`, `units.parse("100m")`,
		`numbers.range_step(1000000, 0, 250000)`, `input.call.arguments.amount * 1.5 / 3`, `sum([1, 2.5])`, `format_int(255, 16)`,
		`sprintf("%05.2f %v %[1]v 100%%", [1.5, input])`, `strings.replace_n({"a": "b", "": "-"}, "banana")`, `strings.split_n("a.b.c", ".", 2)`,
		`strings.render_template("{{with .a}}{{range .}}{{. | html}}{{else}}none{{end}}{{end}}", {"a": ["<"]})`, `strings.render_template("", {})`,
		`net.cidr_contains_matches(["192.0.2.0/24"], "192.0.2.1")`, `net.cidr_merge(["192.0.2.0/25", "192.0.2.128/25"])`,
		`time.format([0, "UTC", "2006"])`, `object.union_n([input, {"a": 1}])`, `object.subset([1, 2, 3], [2, 3])`,
		`graphql.is_valid("{a ...f} fragment f on Query {a}", "type Query {a: Int}")`, `rego.parse_module("p", "package p\nx := 1")`,
		`io.jwt.decode("eyJhbGciOiJub25lIn0.eyJhIjoxfQ.")`, `semver.compare("1.2.3", "1.10.0")`,
	} {
		t.Run(call, func(t *testing.T) {
			if !compareWithOPA(t, "deny contains ["+call+"]") {
				t.Error("the call failed")
			}
		})
	}
}

// Most of these calls have operands of the wrong type, which must fail as in OPA, and must not panic in an estimator.
func TestEveryAllowedBuiltinHandlesAnyOperands(t *testing.T) {
	values := []string{`"a"`, `""`, `2`, `null`, `[]`, `["a", "b"]`, `{"a"}`, `{"a": ["b"]}`, `[[1], {"op": 1}]`}
	for _, builtin := range capabilities().Builtins {
		if builtin.Decl.Result() == nil || builtin.Infix == ":=" || builtin.Infix == "=" || builtin.Relation ||
			builtin.Nondeterministic || builtin.Name == ast.InternalTemplateString.Name {
			continue
		}
		t.Run(builtin.Name, func(t *testing.T) {
			for first := range values {
				var operands []string
				for index := range builtin.Decl.Arity() {
					// object.get hides the operand's type from the compiler.
					operands = append(operands, fmt.Sprintf(`object.get({}, 0, %s)`, values[(first+index*(first%2))%len(values)]))
				}
				rules := fmt.Sprintf("deny contains [%s(%s)]", builtin.Name, strings.Join(operands, ", "))
				compareWithOPA(t, rules)
			}
		})
	}
}

func FuzzGlobTranslationMatchesLikeGlob(f *testing.F) {
	for _, source := range []string{"*.b", "**/?", "{a,b{c,*},}.b", "[!a-c]*", `[a\]^-]*`, `\*,}`, "[--a]*", "[[:a]*"} {
		f.Add(source, "./", "a.b")
		f.Add(source, "", "-\n")
	}
	f.Fuzz(func(t *testing.T, source, delimiters, text string) {
		if len(source) <= 20 && len(text) <= 20 {
			compareWithGlob(t, source, string([]rune(delimiters)), string([]rune(text)))
		}
	})
}

func TestGlobTranslationMatchesLikeGlob(t *testing.T) {
	tokens := rapid.SampledFrom([]string{"a", "b", ".", "/", "*", "**", "?", "{a,*}", "{,b.}", "{a,{b,**}/}", "[!a]", "[.-a]", `\*`, ","})
	texts := rapid.StringOfN(rapid.SampledFrom([]rune("ab./*,\né")), 0, 5, -1)
	rapid.Check(t, func(rt *rapid.T) {
		source := strings.Join(rapid.SliceOfN(tokens, 0, 4).Draw(rt, "tokens"), "")
		delimiters := rapid.SampledFrom([]string{"", ".", "./"}).Draw(rt, "delimiters")
		for _, text := range rapid.SliceOfN(texts, 100, 100).Draw(rt, "texts") {
			compareWithGlob(rt, source, delimiters, text)
		}
	})
}

func compareWithGlob(t rapid.TB, source, delimiters, text string) {
	compiled, err := glob.Compile(source, []rune(delimiters)...)
	if err != nil {
		return
	}
	if got, expected := regexp.MustCompile(translateGlob(source, delimiters)).MatchString(text), compiled.Match(text); got != expected {
		t.Fatalf("glob %q with the delimiters %q on %q: got %t, expected %t", source, delimiters, text, got, expected)
	}
}
