package harness

import (
	"context"
	"fmt"
	"os"
	"sync"
	"testing"

	"sallyport.dev/sallyport/test/testenv"
)

// Shared is a Harness for all the tests of a package. It starts when the first test needs it.
//
//	var sharedHarness = harness.Shared{Start: harness.Start}
//
//	func TestMain(m *testing.M) { os.Exit(sharedHarness.RunTests(m)) }
type Shared struct {
	// Start is Start or StartWithoutManager.
	Start func(context.Context) (*Harness, error)

	once     sync.Once
	harness  *Harness
	startErr error
}

// NewFixture marks t as parallel, and returns a Fixture with a new namespace.
func (s *Shared) NewFixture(t *testing.T) *Fixture {
	t.Helper()
	t.Parallel()
	testenv.RequirePrerequisites(t, testenv.CheckAPIServerBinaries)
	s.once.Do(func() { s.harness, s.startErr = s.Start(context.Background()) })
	testenv.RequireNoError(t, s.startErr)
	return s.harness.NewFixture(t)
}

// RunTests runs the tests of m, stops the Harness, and returns the exit code. An error from Stop fails the package.
func (s *Shared) RunTests(m *testing.M) int {
	exitCode := m.Run()
	if s.harness == nil {
		return exitCode
	}
	if err := s.harness.Stop(); err != nil {
		fmt.Fprintln(os.Stderr, "failed to stop the harness:", err)
		return 1
	}
	return exitCode
}
