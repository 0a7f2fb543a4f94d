package controllers

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

// specChanged filters out the updates that leave metadata.generation unchanged.
var specChanged = builder.WithPredicates(predicate.GenerationChangedPredicate{})

// enqueueByIndex returns a handler that enqueues the objects of listType that refer to the event's object: those in
// its namespace whose field index contains its name.
func (c kubeClient) enqueueByIndex(listType client.ObjectList, index string) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, object client.Object) []ctrl.Request {
		return c.listByIndex(ctx, listType, index, client.ObjectKeyFromObject(object))
	})
}

// enqueueAllInNamespace returns a handler that enqueues every object of listType in the event's namespace, or in all
// namespaces if the event has none. It is for the two events that no index can narrow: a change of the gateway's
// address or CAs, which affects every sandbox, and a user's NetworkPolicy, whose selector can match any pod.
func (c kubeClient) enqueueAllInNamespace(listType client.ObjectList) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, object client.Object) []ctrl.Request {
		return c.listRequests(ctx, listType, client.InNamespace(object.GetNamespace()))
	})
}

// enqueueByLabel returns a handler that enqueues the object whose name is the value of label on the event's object.
func enqueueByLabel(label string) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(_ context.Context, object client.Object) []ctrl.Request {
		return newRequests(object.GetNamespace(), object.GetLabels()[label])
	})
}

// listByIndex returns a request for each object of listType in key.Namespace whose field index contains key.Name.
func (c kubeClient) listByIndex(ctx context.Context, listType client.ObjectList, index string, key client.ObjectKey) []ctrl.Request {
	return c.listRequests(ctx, listType, client.InNamespace(key.Namespace), client.MatchingFields{index: key.Name})
}

// listRequests returns a request for each cached object of listType that matches options. It logs a failure, because
// an event handler cannot return an error.
func (c kubeClient) listRequests(ctx context.Context, listType client.ObjectList, options ...client.ListOption) []ctrl.Request {
	var requests []ctrl.Request
	list := listType.DeepCopyObject().(client.ObjectList)
	err := c.List(ctx, list, append(options, client.UnsafeDisableDeepCopy)...)
	if err == nil {
		err = meta.EachListItem(list, func(item runtime.Object) error {
			requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(item.(client.Object))})
			return nil
		})
	}
	if err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Failed to map an event to reconcile requests", "kind", getKind(listType), "options", fmt.Sprint(options))
	}
	return requests
}

// newRequests returns one request for namespace and name, or none if name is empty.
func newRequests(namespace, name string) []ctrl.Request {
	if name == "" {
		return nil
	}
	return []ctrl.Request{{NamespacedName: client.ObjectKey{Namespace: namespace, Name: name}}}
}
