package harness

import (
	"io"
	"net/http"
	"path"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"k8s.io/utils/clock"
)

// OffsetClock is the real clock plus an offset. Its timers and tickers ignore the offset.
type OffsetClock struct {
	clock.RealClock

	offset atomic.Int64
}

// Advance adds duration to the offset.
func (c *OffsetClock) Advance(duration time.Duration) { c.offset.Add(int64(duration)) }

// Now returns the real time plus the offset.
func (c *OffsetClock) Now() time.Time { return time.Now().Add(time.Duration(c.offset.Load())) }

// Since returns the time from start to Now.
func (c *OffsetClock) Since(start time.Time) time.Duration { return c.Now().Sub(start) }

// APIFaults injects faults between the in-process gateways and the API server.
type APIFaults struct {
	// Unreachable fails each new request, and leaves the watches open.
	Unreachable atomic.Bool
	// BeforeRequest, if set before a gateway starts, is called with each of its requests first.
	BeforeRequest func(*http.Request)
	// Intercept, if set before a gateway starts, handles each of its requests in place of next.
	Intercept func(request *http.Request, next http.RoundTripper) (*http.Response, error)

	// stalledResources is a set of resource names.
	stalledResources sync.Map
}

// DropWatchEvents keeps the watches of resource open, and discards their events from now on.
func (a *APIFaults) DropWatchEvents(resource string) { a.stalledResources.Store(resource, true) }

func (a *APIFaults) wrapTransport(next http.RoundTripper) http.RoundTripper {
	return faultyTransport{faults: a, next: next}
}

type faultyTransport struct {
	faults *APIFaults
	next   http.RoundTripper
}

func (t faultyTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if t.faults.BeforeRequest != nil {
		t.faults.BeforeRequest(request)
	}
	if t.faults.Unreachable.Load() {
		return nil, syscall.EHOSTUNREACH
	}
	if t.faults.Intercept != nil {
		return t.faults.Intercept(request, t.next)
	}
	response, err := t.next.RoundTrip(request)
	if err == nil && request.URL.Query().Get("watch") == "true" {
		response.Body = watchBody{ReadCloser: response.Body, faults: t.faults, resource: path.Base(request.URL.Path)}
	}
	return response, err
}

// watchBody is the response body of a watch of resource.
type watchBody struct {
	io.ReadCloser
	faults   *APIFaults
	resource string
}

func (b watchBody) Read(buffer []byte) (int, error) {
	for {
		count, err := b.ReadCloser.Read(buffer)
		if _, isStalled := b.faults.stalledResources.Load(b.resource); !isStalled || err != nil {
			return count, err
		}
	}
}
