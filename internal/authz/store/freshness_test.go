package store

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// fakeAPIServer accepts every watch, and every list request unless it is down.
type fakeAPIServer struct {
	client.Reader
	down atomic.Bool
}

func (*fakeAPIServer) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

func (s *fakeAPIServer) List(context.Context, client.ObjectList, ...client.ListOption) error {
	if s.down.Load() {
		return errors.New("connection refused")
	}
	return nil
}

func TestCacheIsFreshOnlyWhileWatchesAreOpenAndTheAPIServerResponds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, freshness := &fakeAPIServer{}, &Freshness{Clock: clock.RealClock{}}
		openWatch := func() io.Closer {
			response, _ := freshness.WrapTransport(server).RoundTrip(httptest.NewRequest(http.MethodGet, "/toolgrants?watch=true", nil))
			return response.Body
		}
		expectFresh := func(after time.Duration, expected bool, when string) {
			t.Helper()
			time.Sleep(after)
			if synctest.Wait(); freshness.IsFresh() != expected {
				t.Errorf("%s: IsFresh returned %t, expected %t", when, !expected, expected)
			}
		}
		grants := openWatch()
		expectFresh(0, false, "before the first response")
		go freshness.Run(t.Context(), server, &WatchedState{})
		expectFresh(time.Minute, true, "with a healthy API server")

		server.down.Store(true)
		expectFresh(2*time.Second, true, "in a short outage")
		expectFresh(7*time.Second, false, "in a long outage")
		grants.Close()
		server.down.Store(false)
		expectFresh(time.Minute, false, "while the informer backs off")
		defer openWatch().Close()
		expectFresh(2*time.Second, true, "with the watch open again")
	})
}
