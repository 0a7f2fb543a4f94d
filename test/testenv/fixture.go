package testenv

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Fixture is one test's namespace on the development cluster, and an administrator's client. The methods that it
// adds to the client fail the test on error. harness.Fixture is its counterpart on a private API server.
type Fixture struct {
	*Cluster

	T         testing.TB
	Namespace string
}

// NewFixture returns a Fixture with a new namespace, which is deleted when t ends. It skips t if there is no cluster.
func NewFixture(t testing.TB) *Fixture {
	t.Helper()
	cluster := MustConnect(t)
	return &Fixture{Cluster: cluster, T: t, Namespace: cluster.CreateTestNamespace(t)}
}

// ForSubtest returns a copy of f that has the same namespace and reports failures to t.
func (f *Fixture) ForSubtest(t testing.TB) *Fixture {
	subtest := *f
	subtest.T = t
	return &subtest
}

// RequireNoError fails the test if err is not nil.
func (f *Fixture) RequireNoError(err error) {
	f.T.Helper()
	RequireNoError(f.T, err)
}

// ObjectKey returns the key of the named object in the fixture's namespace.
func (f *Fixture) ObjectKey(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: f.Namespace, Name: name}
}

// ObjectMeta returns the metadata of the named object in the fixture's namespace.
func (f *Fixture) ObjectMeta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: f.Namespace, Name: name}
}

// MustApply applies manifests in the fixture's namespace.
func (f *Fixture) MustApply(manifests string) {
	f.T.Helper()
	f.Cluster.MustApply(f.T, f.Namespace, manifests)
}

// ListPods returns the pods in the fixture's namespace.
func (f *Fixture) ListPods() []corev1.Pod {
	f.T.Helper()
	var pods corev1.PodList
	f.RequireNoError(f.List(f.T.Context(), &pods, client.InNamespace(f.Namespace)))
	return pods.Items
}

// RunScript runs a bash script in container and returns its trimmed standard output. It fails the test if the
// script fails.
func (f *Fixture) RunScript(container Container, script string) string {
	f.T.Helper()
	output, err := f.Exec(f.T.Context(), container, "bash", "-ec", script)
	if err != nil || output.ExitCode != 0 {
		f.T.Fatalf("the script %s returned %+v (error: %v)", script, output, err)
	}
	return strings.TrimSpace(output.Stdout)
}

// WaitForLog waits until the log of container contains each of substrings.
func (f *Fixture) WaitForLog(container Container, substrings ...string) {
	f.T.Helper()
	WaitUntil(f.T, func() error {
		log, err := f.GetLogs(f.T.Context(), container)
		for _, substring := range substrings {
			if err == nil && !strings.Contains(log, substring) {
				err = fmt.Errorf("the log of pod %s does not contain %q:\n%s", container.Pod, substring, log)
			}
		}
		return err
	})
}

// WaitForDeletion waits until none of objects exists.
func (f *Fixture) WaitForDeletion(objects ...client.Object) {
	f.T.Helper()
	for _, object := range objects {
		WaitUntil(f.T, func() error {
			if err := f.Get(f.T.Context(), client.ObjectKeyFromObject(object), object); !apierrors.IsNotFound(err) {
				return fmt.Errorf("%T %s still exists, with the finalizers %v", object, object.GetName(), object.GetFinalizers())
			}
			return nil
		})
	}
}
