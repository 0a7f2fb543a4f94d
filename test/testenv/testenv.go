// Package testenv gives the test suites, the demo and the benchmark their environments: a private API server, the
// development cluster, and the outside host, which is the only network peer of that cluster's node.
//
// Functions that take a testing.TB fail the test and clean up after it. The rest return errors.
package testenv

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"sallyport.dev/sallyport/hack/cluster/control"
)

// Timeout is how long WaitUntil waits. It allows for a slow machine, so no test should assert a duration with it.
const Timeout = 90 * time.Second

var findRepositoryRoot = sync.OnceValue(func() string {
	dir, _ := os.Getwd()
	dir, _ = filepath.EvalSymlinks(dir)
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "test", "testenv")); err == nil {
			return dir
		}
	}
	panic("testenv: the working directory is not inside the repository")
})

// ResolvePath returns the absolute path of elements, which are relative to the repository's root.
func ResolvePath(elements ...string) string {
	return filepath.Join(findRepositoryRoot(), filepath.Join(elements...))
}

// A Prerequisite returns an error that says why this machine cannot run a test, or nil if it can.
type Prerequisite func() error

// RequirePrerequisites skips the test unless all prerequisites are met. In CI, where no test may be skipped, it
// fails the test instead.
func RequirePrerequisites(t testing.TB, prerequisites ...Prerequisite) {
	t.Helper()
	for _, checkPrerequisite := range prerequisites {
		err := checkPrerequisite()
		switch {
		case err == nil:
		case os.Getenv("CI") != "":
			t.Fatalf("a prerequisite is not met, and CI may skip no test: %v", err)
		default:
			t.Skipf("a prerequisite is not met: %v", err)
		}
	}
}

// CheckAPIServerBinaries returns nil if StartAPIServer can run.
func CheckAPIServerBinaries() error {
	return errors.Join(checkFileExists("make tools", "bin/etcd"), checkFileExists("make tools", "bin/kube-apiserver"))
}

// CheckPrometheus returns nil if bin/ holds prometheus and promtool.
func CheckPrometheus() error { return checkFileExists("make bin/promtool", "bin/promtool") }

// CheckDevCluster returns nil if the development cluster has been started, by either driver.
func CheckDevCluster() error { return checkFileExists("make cluster-up", kubeconfigFile) }

// CheckDevNode returns nil if the development cluster runs on the node driver, which has an outside host and
// components that a test can control. A kind cluster has neither.
func CheckDevNode() error {
	if _, err := os.Stat(control.SocketPath(findRepositoryRoot())); err != nil {
		return errors.New("the development node is not running: it needs root, and `make cluster-up`")
	}
	return nil
}

func checkFileExists(command, name string) error {
	if _, err := os.Stat(ResolvePath(name)); err != nil {
		return fmt.Errorf("%s is missing: run `%s`", name, command)
	}
	return nil
}

// PollUntil calls check until it returns nil. If ctx is canceled first, the error wraps check's last error.
func PollUntil(ctx context.Context, check func() error) error {
	var lastErr error
	for delay := 10 * time.Millisecond; ; delay = min(2*delay, 250*time.Millisecond) {
		err := check()
		if err == nil {
			return nil
		}
		// The error of an attempt that the deadline interrupted is less informative than the previous one.
		if lastErr == nil || ctx.Err() == nil {
			lastErr = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", context.Cause(ctx), lastErr)
		case <-time.After(delay):
		}
	}
}

// PollWithTimeout is PollUntil for at most Timeout.
func PollWithTimeout(ctx context.Context, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	return PollUntil(ctx, check)
}

// WaitUntil fails the test unless check returns nil within Timeout. It also works in a cleanup function.
func WaitUntil(t testing.TB, check func() error) {
	t.Helper()
	RequireNoError(t, PollWithTimeout(context.Background(), check))
}

// RequireNoError fails the test if err is not nil.
func RequireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// registerCleanup calls cleanup after the test, with a new context, because the test's own is canceled by then.
func registerCleanup(t testing.TB, cleanup func(context.Context) error) {
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), Timeout)
		defer cancel()
		if err := cleanup(ctx); err != nil {
			t.Errorf("failed to clean up: %v", err)
		}
	})
}
