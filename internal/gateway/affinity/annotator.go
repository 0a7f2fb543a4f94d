package affinity

import (
	"context"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"sallyport.dev/sallyport/api/v1alpha1"
)

const (
	annotatorWorkers = 4
	patchTimeout     = 10 * time.Second
	// minPatchInterval bounds the writes for one workspace while replicas disagree about its owner.
	minPatchInterval = 2 * time.Second
)

// annotator writes workspace annotations in the background, so that no request waits for etcd or a webhook.
type annotator struct {
	options Options
	// computeChanges returns the annotations to set on a workspace.
	computeChanges func(*v1alpha1.AgentWorkspace) map[string]string
	queue          workqueue.TypedRateLimitingInterface[types.NamespacedName]
	// scheduled has the keys that are queued, or waiting for a retry or for minPatchInterval.
	scheduled sync.Map
}

func newAnnotator(options Options, computeChanges func(*v1alpha1.AgentWorkspace) map[string]string) *annotator {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[types.NamespacedName](50*time.Millisecond, 30*time.Second)
	return &annotator{options: options, computeChanges: computeChanges, queue: workqueue.NewTypedRateLimitingQueue(backoff)}
}

func (a *annotator) enqueueWorkspace(key types.NamespacedName) {
	if _, scheduled := a.scheduled.LoadOrStore(key, nil); !scheduled {
		a.queue.Add(key)
	}
}

func (a *annotator) runWorkers(ctx context.Context) {
	context.AfterFunc(ctx, a.queue.ShutDown)
	var workers sync.WaitGroup
	for range annotatorWorkers {
		workers.Go(func() {
			for key, shutDown := a.queue.Get(); !shutDown; key, shutDown = a.queue.Get() {
				a.reconcileWorkspace(ctx, key)
				a.queue.Done(key)
			}
		})
	}
	workers.Wait()
}

func (a *annotator) reconcileWorkspace(ctx context.Context, key types.NamespacedName) {
	// The key is released before the read, so that a change after the read enqueues it again.
	a.scheduled.Delete(key)
	workspace := a.options.GetWorkspace(key)
	var changes map[string]string
	if workspace != nil {
		changes = a.computeChanges(workspace)
	}
	if len(changes) == 0 {
		a.queue.Forget(key)
		return
	}
	a.scheduled.Store(key, nil)
	if err := a.patchAnnotations(ctx, workspace, changes); err != nil {
		if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) && a.queue.NumRequeues(key) == 0 && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "Failed to annotate the workspace; retrying", "workspace", key)
		}
		a.queue.AddRateLimited(key)
		return
	}
	if owner, changed := changes[v1alpha1.GatewayReplicaAnnotation]; changed {
		log.FromContext(ctx).Info("Became the owner of the workspace", "workspace", key, "replica", owner,
			"previousReplica", workspace.Annotations[v1alpha1.GatewayReplicaAnnotation])
	}
	a.queue.Forget(key)
	a.queue.AddAfter(key, minPatchInterval)
}

// patchAnnotations fails if workspace is not the current version, so a stale replica cannot take a workspace.
func (a *annotator) patchAnnotations(ctx context.Context, workspace *v1alpha1.AgentWorkspace, changes map[string]string) error {
	ctx, cancel := context.WithTimeout(ctx, patchTimeout)
	defer cancel()
	patched := workspace.DeepCopy()
	for name, value := range changes {
		metav1.SetMetaDataAnnotation(&patched.ObjectMeta, name, value)
	}
	return a.options.Client.Patch(ctx, patched, client.MergeFromWithOptions(workspace, client.MergeFromWithOptimisticLock{}))
}
