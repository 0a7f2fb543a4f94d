package e2e

import (
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/test/docrunner"
	"sallyport.dev/sallyport/test/install"
	"sallyport.dev/sallyport/test/testenv"
)

func TestQuickstartCommandsPrintTheDocumentedOutput(t *testing.T) {
	t.Parallel()
	// A user who followed the page on this cluster has this namespace, and the cleanup must not delete it.
	const namespace = "quickstart"
	if err := testenv.MustConnect(t).Get(t.Context(), client.ObjectKey{Name: namespace}, &corev1.Namespace{}); !apierrors.IsNotFound(err) {
		t.Fatalf("reading namespace %s returned the error %v, expected NotFound; delete it first", namespace, err)
	}
	t.Cleanup(func() {
		install.RunTool(t, "kubectl", "delete", "namespace", namespace, "--ignore-not-found", "--timeout="+testenv.Timeout.String())
	})

	// The page changes the namespace of the current context, so it gets a copy of the kubeconfig.
	content, err := os.ReadFile(testenv.KubeconfigPath())
	testenv.RequireNoError(t, err)
	kubeconfig, binDir := filepath.Join(t.TempDir(), "kubeconfig"), t.TempDir()
	testenv.RequireNoError(t, os.WriteFile(kubeconfig, content, 0o600))

	runner := docrunner.New(t, "quickstart.md", kubeconfig)
	runner.Dir = testenv.ResolvePath()
	runner.PrependPath(binDir)
	runner.BuildCLI(binDir)
	runner.SkipSection("Start a cluster")
	runner.SkipSection("Clean up")
	runner.RunRemainingBlocks()
}
