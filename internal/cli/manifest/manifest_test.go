package manifest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
)

func buildWorkspaceYAML(name string) string {
	return fmt.Sprintf("apiVersion: sallyport.dev/v1alpha1\nkind: AgentWorkspace\nmetadata:\n  name: %s\nspec: {}\n", name)
}

func buildWorkspaceJSON(name string) string {
	return fmt.Sprintf("{\n\t\"apiVersion\": \"sallyport.dev/v1alpha1\", \"kind\": \"AgentWorkspace\",\n\t\"metadata\": {\"name\": %q}, \"spec\": {}\n}", name)
}

func readNames(t *testing.T, source Source) (names string, err error) {
	t.Helper()
	objects, err := Read(t.Context(), source)
	for _, object := range objects {
		names += " " + object.GetNamespace() + "/" + object.GetName()
	}
	return strings.TrimSpace(names), err
}

func newTextSource(text string) Source {
	return Source{Paths: []string{Stdin}, Stdin: strings.NewReader(text)}
}

func TestReadsWhatKubectlWould(t *testing.T) {
	both := buildWorkspaceYAML("a") + "---\n" + buildWorkspaceYAML("b")
	utf16Text, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(both)
	items := `"items": [` + buildWorkspaceJSON("a") + "," + buildWorkspaceJSON("b") + "]}"
	for name, text := range map[string]string{
		"documents":         both,
		"empty documents":   "# head\n---\n---\n" + buildWorkspaceYAML("a") + "--- # next\n" + buildWorkspaceYAML("b") + "---\n# tail",
		"Windows":           "\ufeff" + strings.ReplaceAll(both, "\n", "\r\n"),
		"UTF-16":            utf16Text,
		"JSON stream":       "\ufeff" + buildWorkspaceJSON("a") + buildWorkspaceJSON("b"),
		"JSON in documents": buildWorkspaceJSON("a") + "\n---\n" + buildWorkspaceYAML("b"),
		"List":              `{"apiVersion": "v1", "kind": "List", ` + items,
		"typed list": `{"apiVersion": "sallyport.dev/v1alpha1", "kind": "AgentWorkspaceList", "items": [
			{"metadata": {"name": "a"}, "spec": {}}, {"metadata": {"name": "b"}, "spec": {}}]}`,
		"empty list":  both + "---\n{apiVersion: v1, kind: List, items: []}",
		"flow style":  "{apiVersion: sallyport.dev/v1alpha1, kind: AgentWorkspace, metadata: {name: a}, spec: {}}\n---\n" + buildWorkspaceYAML("b"),
		"other kinds": both + "---\n{apiVersion: v1, kind: Secret, data: {a: 1, a: 2}}\n---\n{apiVersion: other.example/v1, kind: AgentPolicy}",
		"an anchor that is overridden": "apiVersion: v1\nkind: List\nitems:\n" +
			"- &a {apiVersion: sallyport.dev/v1alpha1, kind: AgentWorkspace, metadata: {name: a}, spec: {}}\n- {<<: *a, metadata: {name: b}}",
		"as kubectl get prints it": buildWorkspaceYAML("a") + "status: {phase: Ready}\n---\n" +
			strings.Replace(buildWorkspaceYAML("b"), "  name", "  creationTimestamp: null\n  uid: x\n  name", 1),
	} {
		t.Run(name, func(t *testing.T) {
			if got, err := readNames(t, newTextSource(text)); err != nil || got != "default/a default/b" {
				t.Errorf("got %q and error %v, expected default/a and default/b", got, err)
			}
		})
	}
}

func TestDirectoriesPatternsAndNamespaces(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"a.yaml": buildWorkspaceYAML("a"), "b.json": buildWorkspaceJSON("b"), "README.md": "# Not YAML: {",
		"deep/c.yml": strings.Replace(buildWorkspaceYAML("c"), "  name", "  namespace: own\n  name", 1),
	} {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	for expected, source := range map[string]Source{
		"default/a default/b": {Paths: []string{dir, filepath.Join(dir, "a.yaml")}},
		"team/a team/b own/c": {Paths: []string{dir}, Recursive: true, Namespace: "team"},
		"default/b":           {Paths: []string{filepath.Join(dir, "*.json")}},
	} {
		t.Run(expected, func(t *testing.T) {
			got, err := readNames(t, source)
			if diff := cmp.Diff(expected, got); diff != "" || err != nil {
				t.Errorf("%+v: %v\n%s", source, err, diff)
			}
		})
	}
	for name, path := range map[string]string{"empty directory": t.TempDir(), "missing file": filepath.Join(dir, "missing")} {
		t.Run(name, func(t *testing.T) {
			if _, err := readNames(t, Source{Paths: []string{path}}); err == nil || !strings.Contains(err.Error(), path) {
				t.Errorf("%s: got %v, expected an error that names it", path, err)
			}
		})
	}
}

func TestAnErrorNamesTheFileTheObjectAndTheField(t *testing.T) {
	object := func(kind, spec string) string {
		return fmt.Sprintf("apiVersion: sallyport.dev/v1alpha1\nkind: %s\nmetadata: {name: x}\nspec: %s\n", kind, spec)
	}
	for text, expected := range map[string]string{
		object("AgentWorkspace", "{mood: ReadOnly}"):                                            ":7: AgentWorkspace x: spec.mood: unknown field",
		object("AgentWorkspace", "{mode: readonly}"):                                            `:7: AgentWorkspace x: spec.mode: Unsupported value: "readonly"`,
		object("AgentPolicy", "{}"):                                                             "AgentPolicy x: spec: Invalid value: set exactly one of rego and remote",
		object("AgentPolicy", `{rego: "package sallyport\ndeny {"}`):                            "AgentPolicy x: spec.rego",
		object("AgentPolicies", "{}"):                                                           `has no kind "AgentPolicies"`,
		object("AgentWorkspace", "{mode: ReadOnly, mode: Standard}"):                            `line 10: mapping key "mode" already defined`,
		object("AgentWorkspace", "{}\n\tmode: ReadOnly"):                                        "line 11",
		strings.Replace(object("AgentPolicy", "{}"), "dev", "io", 1):                            `apiVersion is "sallyport.io/v1alpha1"`,
		"{apiVersion: v1, kind: AgentPolicy}":                                                   `apiVersion is "v1"`,
		"{apiVersion: sallyport.dev/v1alpha1, kind: AgentWorkspace}":                            "metadata.name: Required",
		buildWorkspaceYAML("Big"):                                                               "AgentWorkspace Big: metadata.name: Invalid",
		buildWorkspaceYAML("good"):                                                              ":7: AgentWorkspace good is already defined at standard input:1",
		strings.ReplaceAll(buildWorkspaceYAML("a")+"---\n"+buildWorkspaceYAML("b"), "\n", "\r"): "end lines with LF or CRLF",
		"stringData: {token: hunter2}":                                                          "needs apiVersion and kind",
	} {
		t.Run(expected, func(t *testing.T) {
			_, err := readNames(t, newTextSource(buildWorkspaceYAML("good")+"---\n"+text))
			if err == nil || !strings.HasPrefix(err.Error(), "standard input") || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("%s\ngot %v\nexpected %s", text, err, expected)
			}
		})
	}
}
