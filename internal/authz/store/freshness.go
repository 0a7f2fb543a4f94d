package store

import (
	"context"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
)

const (
	heartbeatInterval = time.Second
	// MaxStaleness is how long the cached state is used after the watches were last confirmed to work.
	MaxStaleness = 8 * time.Second
)

// Freshness tracks whether the informers' caches are current. An informer does not report this: it serves its last
// state indefinitely, and after an outage it backs off for up to a minute while the API server already accepts writes.
type Freshness struct {
	Clock clock.WithTicker

	lastConfirmed atomic.Pointer[time.Time]
	mu            sync.Mutex
	// openWatches counts the open watch requests for each URL path.
	openWatches map[string]int
}

// IsFresh reports whether the watches were confirmed within MaxStaleness.
func (f *Freshness) IsFresh() bool {
	confirmed := f.lastConfirmed.Load()
	return confirmed != nil && f.Clock.Since(*confirmed) < MaxStaleness
}

// WasEverFresh reports whether the watches have been confirmed at least once.
func (f *Freshness) WasEverFresh() bool { return f.lastConfirmed.Load() != nil }

// Run waits until watched has synced. Then, until ctx ends, it confirms the watches at each heartbeatInterval at which
// all are open and the API server responds.
func (f *Freshness) Run(ctx context.Context, reader client.Reader, watched *WatchedState) {
	if !toolscache.WaitForCacheSync(ctx.Done(), func() bool { return watched.CheckSynced(nil) == nil }) {
		return
	}
	ticker := f.Clock.NewTicker(heartbeatInterval)
	defer ticker.Stop()
	for {
		probeTime := f.Clock.Now()
		if f.areAllWatchesOpen() && isAPIServerAvailable(ctx, reader) {
			f.lastConfirmed.Store(&probeTime)
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C():
		}
	}
}

// isAPIServerAvailable reports whether a consistent read succeeds. An API server that has lost etcd cannot serve one.
func isAPIServerAvailable(ctx context.Context, reader client.Reader) bool {
	ctx, cancel := context.WithTimeout(ctx, MaxStaleness/2)
	defer cancel()
	var list metav1.PartialObjectMetadataList
	list.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("AgentPolicyList"))
	return reader.List(ctx, &list, client.Limit(1)) == nil
}

func (f *Freshness) areAllWatchesOpen() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, streams := range f.openWatches {
		if streams == 0 {
			return false
		}
	}
	return true
}

func (f *Freshness) addOpenWatches(path string, change int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.openWatches == nil {
		f.openWatches = map[string]int{}
	}
	f.openWatches[path] += change
}

// WrapTransport returns a transport that counts the open watches. Pass it to rest.Config.Wrap.
func (f *Freshness) WrapTransport(next http.RoundTripper) http.RoundTripper {
	return watchCounter{f, next}
}

type watchCounter struct {
	freshness *Freshness
	next      http.RoundTripper
}

func (c watchCounter) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := c.next.RoundTrip(request)
	if err == nil && response.StatusCode == http.StatusOK && request.URL.Query().Get("watch") == "true" {
		c.freshness.addOpenWatches(request.URL.Path, +1)
		response.Body = watchBody{response.Body, sync.OnceFunc(func() { c.freshness.addOpenWatches(request.URL.Path, -1) })}
	}
	return response, err
}

type watchBody struct {
	io.ReadCloser
	onClose func()
}

func (b watchBody) Close() error {
	b.onClose()
	return b.ReadCloser.Close()
}
