package jsonschema

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
)

func readLiveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// joinFormatted returns count copies of format, separated by commas, with %[1]d as the index and %[2]d as the next index.
func joinFormatted(count int, format string) string {
	items := make([]string, count)
	for index := range items {
		items[index] = strings.NewReplacer("%[1]d", fmt.Sprint(index), "%[2]d", fmt.Sprint(index+1)).Replace(format)
	}
	return strings.Join(items, ",")
}

func mustCompile(t *testing.T, raw string) *Schema {
	t.Helper()
	compiled, err := Compile([]byte(raw))
	if err != nil {
		t.Fatalf("failed to compile %.80s: %v", raw, err)
	}
	return compiled
}

func TestSchemasRetainBoundedMemory(t *testing.T) {
	for name, c := range map[string]struct {
		count, maxBytes int
		format, valid   string
	}{
		"distinct Unicode patterns": {200, 16 << 20, `{"type":"string","pattern":"^[\\p{L}\\p{Z}\\p{N}_.:/=+\\-@]{1,128}(?:#%d)?$"}`, "Größe 1"},
		"more than the cache holds": {150, CacheBytes, `{"type":"string","pattern":"^(?:%d|abcdefghijklmnopqrs){0,1000}$"}`, "abcdefghijklmnopqrs"},
	} {
		t.Run(name, func(t *testing.T) {
			schemas, before := make([]*Schema, c.count), readLiveHeap()
			for index := range schemas {
				schemas[index] = mustCompile(t, fmt.Sprintf(c.format, index))
			}
			if retained := readLiveHeap() - before; retained > c.maxBytes {
				t.Errorf("%d schemas retain %d MiB, expected at most %d", c.count, retained>>20, c.maxBytes>>20)
			}
			for _, s := range []*Schema{schemas[0], schemas[c.count-1]} {
				if mismatch := s.CheckValue(c.valid); mismatch != nil {
					t.Errorf("a valid value needs to %s", mismatch.Requirement)
				}
				if mismatch := s.CheckValue("!"); mismatch == nil || !strings.HasPrefix(mismatch.Requirement, "match ^") {
					t.Errorf("got %+v for an invalid value, expected the pattern", mismatch)
				}
			}
		})
	}
}

func TestCostlySchemaIsRejected(t *testing.T) {
	for name, c := range map[string]struct {
		build            func(count int) string
		accepted, costly int
		expected         string
	}{
		"pattern": {func(n int) string {
			return `{"properties":{"a":{"pattern":"(?:` + strings.Repeat("a", n) + `){1000}"}}}`
		}, 5, 500, "at /properties/a/pattern is too costly"},
		"patternProperties": {func(n int) string {
			return `{"patternProperties":{"(?:` + strings.Repeat("a", n) + `){1000}":{}}}`
		}, 5, 500, "at /patternProperties is too costly"},
		"many patterns": {func(n int) string {
			return `{"allOf":[` + joinFormatted(n, `{"pattern":"%[1]d.{0,1000}"}`) + `]}`
		}, 10, 200, "over 16 MiB"},
		"subschemas": {func(n int) string { return `{"allOf":[` + joinFormatted(n, "true") + `]}` }, 2000, 15_000, "over 16 MiB"},
		"long locations": {func(n int) string {
			return `{"properties":{"` + strings.Repeat("k", n) + `":{"allOf":[` + joinFormatted(500, "{}") + `]}}}`
		}, 100, 100_000, "over 16 MiB"},
		"references": {func(n int) string {
			return `{"allOf":[` + joinFormatted(n, `{"$ref":"#/x/%[1]d"}`) + `],"x":[` + joinFormatted(n, "{}") + `]}`
		}, 200, 3000, "over 16 MiB"},
		"exponential references": {func(n int) string {
			return `{"$ref":"#/$defs/0","$defs":{` + joinFormatted(n, `"%[1]d":{"anyOf":[{"$ref":"#/$defs/%[2]d"},{"$ref":"#/$defs/%[2]d"}]}`) +
				fmt.Sprintf(`,"%d":{"type":"object"}}}`, n)
		}, 5, 40, "over 1000000 steps"},
		"dynamic anchors": {func(n int) string {
			return `{"$defs":{` + joinFormatted(n, `"%[1]d":{"$id":"urn:x:%[1]d","$dynamicAnchor":"node"}`) + `}}`
		}, 1, 2, "overrides another"},
	} {
		t.Run(name, func(t *testing.T) {
			mustCompile(t, c.build(c.accepted))
			if _, err := Compile([]byte(c.build(c.costly))); err == nil || !strings.Contains(err.Error(), c.expected) {
				t.Errorf("got %v, expected %q", err, c.expected)
			}
		})
	}
}

func TestCostlyCheckIsRejected(t *testing.T) {
	repeatItem := func(count int, item any) any {
		items := make([]any, count)
		for index := range items {
			items[index] = item
		}
		return items
	}
	long := strings.Repeat("a", 200_000)
	for name, c := range map[string]struct {
		schema        string
		valid, costly any
	}{
		"pattern":           {`{"pattern":"a{1000}$"}`, long[:1000], long},
		"patternProperties": {`{"patternProperties":{"a{1000}$":{}}}`, map[string]any{"a": nil}, map[string]any{long: nil}},
		"propertyNames":     {`{"propertyNames":{"pattern":"a{1000}$"}}`, map[string]any{long[:1000]: nil}, map[string]any{long: nil}},
		"format regex":      {`{"items":{"format":"regex"}}`, repeatItem(10, `^\pL{1,128}$`), repeatItem(200, strings.Repeat(`\pL`, 100))},
		"enum":              {`{"items":{"enum":[` + joinFormatted(5000, `"%[1]d"`) + `]}}`, repeatItem(10, "4999"), repeatItem(10_000, "4999")},
		"anchored pattern":  {`{"items":{"pattern":"^.{0,1000}$|^a*a{900}$"}}`, repeatItem(10, "a"), repeatItem(1, long)},
	} {
		t.Run(name, func(t *testing.T) {
			s := mustCompile(t, c.schema)
			if mismatch := s.CheckValue(c.valid); mismatch != nil {
				t.Errorf("a valid value needs to %s", mismatch.Requirement)
			}
			if mismatch := s.CheckValue(c.costly); mismatch == nil || !strings.Contains(mismatch.Requirement, "1000000 steps") {
				t.Error("the costly value was not rejected for its steps")
			}
		})
	}
}

func TestLargeOrdinaryValueIsChecked(t *testing.T) {
	tags := make([]any, 10_000)
	for index := range tags {
		tags[index] = fmt.Sprint("cost-center ", index)
	}
	s := mustCompile(t, `{"properties":{
		"tags":{"uniqueItems":true,"items":{"pattern":"^[\\p{L}\\p{Z}\\p{N}_.:/=+\\-@]{1,128}$"}},
		"file":{"pattern":"^(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"},
		"filter":{"format":"regex"},
		"schema":{"$ref":"https://json-schema.org/draft/2020-12/schema"}}}`)
	value := map[string]any{"tags": tags, "file": strings.Repeat("QUJD", 175_000), "filter": "a+", "schema": map[string]any{"$anchor": "a"}}
	if mismatch := s.CheckValue(value); mismatch != nil {
		t.Errorf("%s needs to %s", mismatch.Path, mismatch.Requirement)
	}
	if s.CheckValue(map[string]any{"filter": "a("}) == nil {
		t.Error("an invalid regular expression has the format regex")
	}
}

func TestSchemaThatFailsToRecompileRejectsEveryValue(t *testing.T) {
	s := &Schema{raw: []byte(`{"$ref":"urn:missing"}`)}
	if s.CheckStrictly(map[string]any{}) == nil {
		t.Error("the value was accepted")
	}
}
