package affinity

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"sallyport.dev/sallyport/internal/protocol"
)

// A pod stays a ready endpoint for about a minute after its node is lost, and throughout a partition from the API
// server. Probes between the replicas detect both sooner.
const (
	probeInterval = time.Second
	probeTimeout  = 3 * time.Second
	// failureThreshold is the number of consecutive failed probes after which a replica loses its workspaces.
	failureThreshold = 3
	// probePool is the connection pool of the probes.
	probePool = "probe"
)

// ServeHealth responds to protocol.ReplicaHealthPath.
func (r *Router) ServeHealth(w http.ResponseWriter, _ *http.Request) {
	if r.checkSelf() != nil {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
}

func (r *Router) checkSelf() error {
	if !r.options.IsHealthy() {
		return errors.New("the replica is shutting down, has stale watches, or cannot write its audit log")
	}
	// Otherwise this replica and its peers could each leave a workspace to the other.
	if !slices.ContainsFunc(*r.members.Load(), r.isSelf) {
		return errors.New("the replica is not a ready endpoint")
	}
	return nil
}

func (r *Router) runProbes(ctx context.Context) {
	wait.UntilWithContext(ctx, r.probeMembers, probeInterval)
}

// probeMembers probes all members once, and updates their health.
func (r *Router) probeMembers(ctx context.Context) {
	members := *r.members.Load()
	results := make([]error, len(members))
	var probes sync.WaitGroup
	for i, target := range members {
		probes.Go(func() { results[i] = r.probeMember(ctx, target) })
	}
	probes.Wait()
	// If all fail, as in an outage of the API server, moving a workspace would only cost it its sessions.
	if ctx.Err() != nil || !slices.Contains(results, nil) {
		return
	}
	for i, target := range members {
		if results[i] != nil {
			setFailureCount(ctx, target, min(target.failureCount.Load()+1, failureThreshold), results[i])
		} else {
			setFailureCount(ctx, target, 0, nil)
		}
	}
}

// confirmFailure probes target after a failed dial, and marks it unhealthy at once if the probe fails too.
func (r *Router) confirmFailure(ctx context.Context, target *member) {
	if !target.isHealthy() {
		return
	}
	if err := r.probeMember(ctx, target); err != nil && ctx.Err() == nil {
		setFailureCount(ctx, target, failureThreshold, err)
	}
}

func setFailureCount(ctx context.Context, target *member, count int32, cause error) {
	switch wasHealthy := target.failureCount.Swap(count) < failureThreshold; {
	case wasHealthy && count >= failureThreshold:
		log.FromContext(ctx).Info("Gateway replica is unhealthy; its workspaces fail over", "replica", target.endpoint.name, "address", target.endpoint.address, "cause", cause)
	case !wasHealthy && count < failureThreshold:
		log.FromContext(ctx).Info("Gateway replica is healthy again", "replica", target.endpoint.name, "address", target.endpoint.address)
	}
}

func (r *Router) probeMember(ctx context.Context, target *member) error {
	if r.isSelf(target) {
		return r.checkSelf()
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+formatPoolHost(probePool, target.endpoint.address)+protocol.ReplicaHealthPath, nil)
	if err != nil {
		return err
	}
	response, err := r.transport.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("failed to probe %s: %w", target.endpoint.address, err)
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 1<<10) // Lets the connection be reused.
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the probe of %s returned status %s", target.endpoint.address, response.Status)
	}
	return nil
}
