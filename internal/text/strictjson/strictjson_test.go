package strictjson

import (
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"testing"
)

func TestExactValuesHaveOneCanonicalForm(t *testing.T) {
	for text, expected := range map[string]string{
		`{ "b" : 1.0, "a" : [ 1e2, -0, 0.10, null ] }`: `{"a":[100,0,0.1,null],"b":1}`,
		`"\u003c\u00e9\/"`:     `"<é/"`,
		`9007199254740993`:     `9007199254740993`,
		`-9223372036854775808`: `-9223372036854775808`,
		`1.5e-7`:               `1.5e-7`,
	} {
		t.Run(expected, func(t *testing.T) {
			value, err := ParseExact([]byte(text))
			if got := string(AppendCanonical(nil, value)); err != nil || got != expected {
				t.Errorf("%s became %s (%v), expected %s", text, got, err, expected)
			}
		})
	}
}

func TestAmbiguousJSONIsRejected(t *testing.T) {
	for text, expected := range map[string]string{
		`{"a":{"k":1,"k":2}}`:            "/a/k is given twice",
		`{"k":1,"\u006b":2}`:             "given twice",
		`{"path":1,"Path":2}`:            "differ only in case",
		`[{"PATH":1,"Path":2}]`:          "differ only in case",
		`{"\u017fize":1,"size":2}`:       "differ only in case",
		`{"\u212aey":1,"key":2}`:         "differ only in case",
		`{"n":12345678901234567890}`:     "/n is a number that would be rounded",
		`9007199254740993.0`:             "would be rounded",
		`0.1000000000000000055511`:       "would be rounded",
		`1e-400`:                         "would be rounded",
		`1e999999999`:                    "too many digits",
		`"\ud800"`:                       "invalid JSON",
		"\"\xff\"":                       "invalid JSON",
		`{} {}`:                          "more text",
		`{"a":`:                          "invalid JSON",
		strings.Repeat("[", MaxDepth+1):  "nested more than",
		"1" + strings.Repeat("0", 1<<20): "too many digits",
	} {
		t.Run(TruncateText(text, 40), func(t *testing.T) {
			if _, err := ParseExact([]byte(text)); err == nil || !strings.Contains(err.Error(), expected) {
				t.Errorf("%.40s: got %v, expected %q", text, err, expected)
			}
		})
	}
	if _, err := ParseExact([]byte(strings.Repeat("[", MaxDepth) + strings.Repeat("]", MaxDepth))); err != nil {
		t.Errorf("nesting at the limit: %v", err)
	}
	if _, err := Parse([]byte(`{"a":1,"a":1}`)); !errors.Is(err, ErrAmbiguousKey) {
		t.Errorf("Parse gave %v for a duplicate key", err)
	}
}

func TestFormattedValueHasNoControlCharacters(t *testing.T) {
	shown := FormatValue("\x1b[2J\u202e\n" + strings.Repeat("é", 500))
	if !strings.HasPrefix(shown, `"\x1b[2J\u202e\né`) || !strings.HasSuffix(shown, `é…"`) || len(shown) > 200 {
		t.Errorf("formatted as %s", shown)
	}
}

func FuzzCanonicalFormIsStableAndMeansTheSame(f *testing.F) {
	f.Add([]byte(`{"b":[1.50,"x\n",null],"a":{"c":true,"d":1e3}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		value, err := ParseExact(text)
		if err != nil {
			return
		}
		canonical := AppendCanonical(nil, value)
		again, err := ParseExact(canonical)
		if err != nil || string(AppendCanonical(nil, again)) != string(canonical) {
			t.Fatalf("%s is not stable: %v", canonical, err)
		}
		var before, after any
		if json.Unmarshal(text, &before) != nil || json.Unmarshal(canonical, &after) != nil || !reflect.DeepEqual(before, after) {
			t.Fatalf("another parser reads %s and %s differently", text, canonical)
		}
	})
}
