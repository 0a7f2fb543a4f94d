package certrotation

import (
	"context"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

// watchObject sends to changed, without blocking, whenever the named object is created, updated or deleted. It
// selects the object by name, so that RBAC can grant access to that name alone.
func watchObject(ctx context.Context, client cache.Getter, resource, namespace, name string, objectType runtime.Object, changed chan<- struct{}) {
	notify := func(any) {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client, resource, namespace, fields.OneTermEqualSelector("metadata.name", name)),
		ObjectType:    objectType,
		Handler:       cache.ResourceEventHandlerFuncs{AddFunc: notify, UpdateFunc: func(_, object any) { notify(object) }, DeleteFunc: notify},
	})
	go informer.RunWithContext(ctx)
}
