package harness

import (
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/test/testenv"
)

// Fixture is one test's namespace on a Harness, and an administrator's client that reads from the API server.
// Its methods fail the test on error, and what they start stops when the test ends. There is no kubelet, scheduler
// or garbage collector: the test drives each pod with methods such as StartPod and ExitPod.
type Fixture struct {
	client.WithWatch

	T         testing.TB
	Harness   *Harness
	Namespace string

	// Clock, AuditLog and APIFaults are shared by the gateways that StartGateway starts.
	Clock     *OffsetClock
	AuditLog  *AuditBuffer
	APIFaults *APIFaults

	managers []*InProcessManager
	pods     []*PodClient
}

// NewFixture returns a Fixture with a new namespace for t.
func (h *Harness) NewFixture(t testing.TB) *Fixture {
	t.Helper()
	namespace, err := h.CreateNamespace(t.Context(), "test")
	testenv.RequireNoError(t, err)
	return &Fixture{
		WithWatch: h.WithWatch, T: t, Harness: h, Namespace: namespace,
		Clock: &OffsetClock{}, AuditLog: &AuditBuffer{}, APIFaults: &APIFaults{},
	}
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
	testenv.RequireNoError(f.T, err)
}

// ImpersonateUser returns a client that acts as user, with groups.
func (f *Fixture) ImpersonateUser(user string, groups ...string) *testenv.Cluster {
	f.T.Helper()
	return f.Harness.MustImpersonateUser(f.T, user, groups...)
}

// ObjectKey returns the key of the named object in the fixture's namespace.
func (f *Fixture) ObjectKey(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: f.Namespace, Name: name}
}

// ObjectMeta returns the metadata of the named object in the fixture's namespace.
func (f *Fixture) ObjectMeta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: f.Namespace, Name: name}
}

// ApplyYAML applies manifests in the fixture's namespace, and returns the first error.
func (f *Fixture) ApplyYAML(manifests ...string) error {
	return f.Harness.ApplyYAML(f.T.Context(), f.Namespace, strings.Join(manifests, "\n---\n"))
}

// MustApply applies manifests in the fixture's namespace.
func (f *Fixture) MustApply(manifests ...string) {
	f.T.Helper()
	f.RequireNoError(f.ApplyYAML(manifests...))
}

// ApplySpec applies an object of one of Sallyport's kinds, given its spec in YAML's flow style.
func (f *Fixture) ApplySpec(kind, name, spec string) {
	f.T.Helper()
	f.MustApply(testenv.FormatManifest(kind, name, spec))
}

// objectPointer is the pointer type of the Kubernetes kind T.
type objectPointer[T any] interface {
	*T
	client.Object
}

// WaitForObject returns the named object once it exists and satisfies condition. A nil condition accepts any state.
func WaitForObject[T any, P objectPointer[T]](f *Fixture, name string, condition func(P) bool) P {
	f.T.Helper()
	var object P
	testenv.WaitUntil(f.T, func() error {
		object = new(T)
		if err := f.Get(f.T.Context(), f.ObjectKey(name), object); err != nil || condition == nil || condition(object) {
			return err
		}
		object.SetManagedFields(nil)
		return fmt.Errorf("%T %s is not in the expected state: %+v", object, name, object)
	})
	return object
}

// WaitForDeletion waits until the named object does not exist.
func WaitForDeletion[T any, P objectPointer[T]](f *Fixture, name string) {
	f.T.Helper()
	testenv.WaitUntil(f.T, func() error {
		if err := f.Get(f.T.Context(), f.ObjectKey(name), P(new(T))); !apierrors.IsNotFound(err) {
			return fmt.Errorf("reading %T %s returned the error %s, expected NotFound", new(T), name, fmt.Sprint(err))
		}
		return nil
	})
}

// UpdateObject reads the named object, applies mutate to it and updates it through writer. It retries on conflict.
func UpdateObject[T any, P objectPointer[T]](f *Fixture, writer client.Writer, name string, mutate func(P)) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		object := P(new(T))
		if err := f.Get(f.T.Context(), f.ObjectKey(name), object); err != nil {
			return err
		}
		mutate(object)
		return writer.Update(f.T.Context(), object)
	})
}
