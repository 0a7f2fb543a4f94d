package strictjson_test

import (
	"reflect"
	"testing"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"sallyport.dev/sallyport/internal/text/strictjson"
)

func FuzzParseSelected(f *testing.F) {
	for _, seed := range []string{`{"a":[1,"x",null,{"b":true}]}`, `{"a":1,"A":2}`, `{"b":1,"b":2}`, `["\ud800"]`, `1e999`, `{} {}`, `[1,]`, ``, `{"a"}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		expected, expectedErr := strictjson.ParseExact(data)
		got, err := strictjson.ParseSelected(data, strictjson.SelectAll(), len(data)+2)
		if (err == nil) != (expectedErr == nil) || err == nil && !reflect.DeepEqual(got, expected) {
			t.Errorf("with everything selected, got %v, %v; expected %v, %v", got, err, expected, expectedErr)
		}
		isValid := utf8.Valid(data) && jsontext.Value(data).IsValid(strictjson.ScanOptions)
		if _, err := strictjson.ParseSelected(data, nil, 1); (err == nil) != isValid {
			t.Errorf("with nothing selected, got %v; valid JSON: %t", err, isValid)
		}
	})
}
