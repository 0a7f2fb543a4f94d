package manager_test

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/manager"
	"sallyport.dev/sallyport/test/harness"
	"sallyport.dev/sallyport/test/testenv"
)

var sharedHarness = harness.Shared{Start: harness.StartWithoutManager}

func TestMain(m *testing.M) { os.Exit(sharedHarness.RunTests(m)) }

func measureLiveHeap() int {
	runtime.GC()
	runtime.GC() // The second collection empties each sync.Pool.
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return int(memory.HeapAlloc)
}

func TestMemoryDoesNotGrowWithUnrelatedSecretsAndPods(t *testing.T) {
	f, ctx := sharedHarness.NewFixture(t), t.Context()
	testenv.WaitUntil(t, f.StartManager(func(options *manager.Options) { options.WatchNamespaces = nil }).CheckReady)

	const objectCount, objectSize = 100, 128 << 10
	filler := strings.Repeat("x", objectSize)
	newMetadata := func(labels map[string]string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: f.Namespace, GenerateName: "other-", Labels: labels}
	}
	initialHeap := measureLiveHeap()
	for range objectCount {
		testenv.RequireNoError(t, f.Create(ctx, &corev1.Secret{ObjectMeta: newMetadata(nil), StringData: map[string]string{"key": filler}}))
		testenv.RequireNoError(t, f.Create(ctx, &corev1.Pod{ObjectMeta: newMetadata(nil), Spec: corev1.PodSpec{
			Containers: []corev1.Container{{Name: "app", Image: "app", Args: []string{filler}}},
		}}))
	}
	if growth := measureLiveHeap() - initialHeap; growth > objectCount*objectSize/2 {
		t.Fatalf("the heap grew by %d KiB, expected the manager to cache none of these objects", growth>>10)
	}

	// Control: the manager does cache Secrets with the credential label.
	for range objectCount {
		credential := newMetadata(map[string]string{v1alpha1.CredentialLabel: "true"})
		testenv.RequireNoError(t, f.Create(ctx, &corev1.Secret{ObjectMeta: credential, StringData: map[string]string{"key": filler}}))
	}
	testenv.WaitUntil(t, func() error {
		if growth := measureLiveHeap() - initialHeap; growth < objectCount*objectSize {
			return fmt.Errorf("the heap grew by only %d KiB, expected the manager to cache the credentials", growth>>10)
		}
		return nil
	})
}
