package yamltext_test

import (
	"flag"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"sallyport.dev/sallyport/internal/cli/yamltext"
	"sallyport.dev/sallyport/internal/text/sanitize"
)

func init() { _ = flag.Set("rapid.seed", "1") }

func TestAnyTextIsShownAndReadBackUnchanged(t *testing.T) {
	text := rapid.OneOf(rapid.String(), rapid.StringMatching(`[a\\"' \n\t\x{a0}\x{200b}\x{202e}\x{fe0f}\x{e0041}]{0,8}`))
	rapid.Check(t, func(t *rapid.T) {
		value := map[string]any{text.Draw(t, "key"): []any{text.Draw(t, "value")}}
		written, err := yamltext.Marshal(value)
		if err != nil || sanitize.EscapeLines(string(written)) != string(written) {
			t.Fatalf("wrote %q: %v", written, err)
		}
		var read any
		if err := yaml.Unmarshal(written, &read); err != nil || !reflect.DeepEqual(read, value) {
			t.Fatalf("%q came back as %q from %q: %v", value, read, written, err)
		}
	})
}

func TestNoNumberIsRounded(t *testing.T) {
	const number = "123456789012345678901234567890"
	written, err := yamltext.FromJSON([]byte(`{"id":` + number + `,"text":"1"}`))
	if expected := "id: " + number + "\ntext: \"1\""; err != nil || strings.TrimSpace(string(written)) != expected {
		t.Errorf("wrote %s: %v", written, err)
	}
}
