// Package compatibility tests that the current code reads the objects and the audit log that release 0.1 wrote.
// testdata/README.md describes the fixtures.
package compatibility

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/authz/store"
	"sallyport.dev/sallyport/test/testenv"
)

func readReleasedObjects(t *testing.T) (objects []*unstructured.Unstructured) {
	t.Helper()
	data, err := os.ReadFile("testdata/objects.jsonl")
	testenv.RequireNoError(t, err)
	for line := range bytes.Lines(data) {
		object := &unstructured.Unstructured{}
		testenv.RequireNoError(t, object.UnmarshalJSON(line))
		objects = append(objects, object)
	}
	return objects
}

func formatSubtestName(object *unstructured.Unstructured) string {
	return object.GetKind() + "/" + client.ObjectKeyFromObject(object).String()
}

// convertToTyped decodes object into the current Go type of its kind, which silently drops any unknown field.
func convertToTyped(t *testing.T, object *unstructured.Unstructured) client.Object {
	t.Helper()
	scheme := runtime.NewScheme()
	testenv.RequireNoError(t, v1alpha1.AddToScheme(scheme))
	typed, err := scheme.New(object.GroupVersionKind())
	testenv.RequireNoError(t, err)
	convertJSON(t, object, typed)
	return typed.(client.Object)
}

func convertJSON(t *testing.T, source, target any) {
	t.Helper()
	data, err := json.Marshal(source)
	testenv.RequireNoError(t, err)
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	testenv.RequireNoError(t, decoder.Decode(target))
}

// findLostFields returns a description of each value of expected that is missing or different in the JSON form of actual.
// actual may have more members, since a later release can add fields.
func findLostFields(t *testing.T, expected, actual any) []string {
	t.Helper()
	var expectedJSON, actualJSON any
	convertJSON(t, expected, &expectedJSON)
	convertJSON(t, actual, &actualJSON)
	return compareJSON("", expectedJSON, actualJSON)
}

func compareJSON(path string, expected, actual any) (lost []string) {
	switch expected := expected.(type) {
	case map[string]any:
		if members, ok := actual.(map[string]any); ok {
			for key, member := range expected {
				lost = append(lost, compareJSON(path+"/"+key, member, members[key])...)
			}
			return lost
		}
	case []any:
		if items, ok := actual.([]any); ok && len(items) == len(expected) {
			for index, item := range expected {
				lost = append(lost, compareJSON(fmt.Sprint(path, "/", index), item, items[index])...)
			}
			return lost
		}
	}
	if !reflect.DeepEqual(expected, actual) {
		return []string{fmt.Sprintf("%s is %v, expected %v", path, actual, expected)}
	}
	return nil
}

func TestFixtureHasEveryKindAndManyPhases(t *testing.T) {
	found := sets.New[string]()
	for _, object := range readReleasedObjects(t) {
		phase, _, _ := unstructured.NestedString(object.Object, "status", "phase")
		found.Insert(object.GetKind(), object.GetKind()+"/"+phase)
	}
	expected := sets.New("AgentPolicy", "ToolApproval", "ToolGrant", "ToolServer", "WorkspaceTemplate")
	for _, phase := range []string{"Pending", "Ready", "Suspended", "Succeeded", "Failed"} {
		expected.Insert("AgentWorkspace/" + phase)
	}
	for _, phase := range []string{"PendingApproval", "Running", "Succeeded", "Failed", "OutcomeUnknown", "Rejected", "Expired", "Denied"} {
		expected.Insert("ToolInvocation/" + phase)
	}
	if missing := expected.Difference(found); missing.Len() > 0 {
		t.Errorf("the fixture lacks %v", sets.List(missing))
	}
}

func TestReleasedObjectsRoundTripThroughGoTypes(t *testing.T) {
	for _, released := range readReleasedObjects(t) {
		t.Run(formatSubtestName(released), func(t *testing.T) {
			typed := convertToTyped(t, released)
			if lost := findLostFields(t, released, typed); len(lost) > 0 {
				t.Errorf("the Go type loses fields: %q", lost)
			}
			if errs := store.ValidateObject(typed); len(errs) > 0 {
				t.Errorf("the webhook's validation rejects the object: %v", errs)
			}

			released.Object["spec"].(map[string]any)["removedField"] = "value"
			if lost := findLostFields(t, released, convertToTyped(t, released)); !slices.Contains(lost, "/spec/removedField is <nil>, expected value") {
				t.Errorf("control: the loss of an unknown field was not detected, got %q", lost)
			}
		})
	}
}

func TestReleasedObjectsAreAcceptedAndStayUpdatable(t *testing.T) {
	server := testenv.MustStartAPIServer(t)
	cluster := client.WithFieldValidation(server.Cluster, metav1.FieldValidationStrict)
	for _, released := range readReleasedObjects(t) {
		t.Run(formatSubtestName(released), func(t *testing.T) {
			ctx := t.Context()
			if name := released.GetNamespace(); name != "" {
				namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
				testenv.RequireNoError(t, client.IgnoreAlreadyExists(cluster.Create(ctx, namespace)))
			}
			// The API server assigns these fields itself.
			for _, field := range []string{"uid", "resourceVersion", "generation", "creationTimestamp"} {
				unstructured.RemoveNestedField(released.Object, "metadata", field)
			}
			stored := released.DeepCopy()
			requireNothingLost := func(step string) {
				t.Helper()
				testenv.RequireNoError(t, cluster.Get(ctx, client.ObjectKeyFromObject(released), stored))
				if lost := findLostFields(t, released, stored); len(lost) > 0 {
					t.Fatalf("fields are lost after %s: %q", step, lost)
				}
			}

			testenv.RequireNoError(t, cluster.Create(ctx, stored))
			status, hasStatus := released.DeepCopy().Object["status"]
			if hasStatus {
				stored.Object["status"] = status
				testenv.RequireNoError(t, cluster.Status().Update(ctx, stored))
			}
			requireNothingLost("creation")

			// Controllers write through the Go types, and the CRDs' transition rules compare that with what is stored.
			typed := convertToTyped(t, stored)
			typed.SetLabels(labels.Merge(typed.GetLabels(), labels.Set{"example.com/updated": "true"}))
			testenv.RequireNoError(t, cluster.Update(ctx, typed))
			if hasStatus {
				testenv.RequireNoError(t, cluster.Status().Update(ctx, typed))
			}
			released.SetLabels(typed.GetLabels())
			requireNothingLost("an update through the Go type")
		})
	}
}
