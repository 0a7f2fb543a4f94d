package controllers

import (
	"context"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"sallyport.dev/sallyport/internal/sandbox"
)

// kubeClient is the manager's cached client, with write methods that log and that name the object in their errors.
type kubeClient struct {
	client.Client
	// apiReader reads from the API server, bypassing the cache.
	apiReader client.Reader
}

// pointerTo is the pointer type of a Kubernetes object.
type pointerTo[T any] interface {
	*T
	client.Object
}

// getObject returns the object at key from the first of readers that has it, or nil if none has.
func getObject[T any, P pointerTo[T]](ctx context.Context, key client.ObjectKey, readers ...client.Reader) (P, error) {
	for _, reader := range readers {
		object := P(new(T))
		switch err := reader.Get(ctx, key, object); {
		case err == nil:
			return object, nil
		case !apierrors.IsNotFound(err):
			return nil, wrapObjectError(err, "get", object, key.Name)
		}
	}
	return nil, nil
}

// ensureObject creates desired if it does not exist. Otherwise it updates the existing object with the labels, owner
// references and finalizers of desired, and with the fields that copyFields copies. It returns the stored object.
func ensureObject[T any, P pointerTo[T]](ctx context.Context, c kubeClient, desired P, copyFields func(current, desired P)) (P, error) {
	key := client.ObjectKeyFromObject(desired)
	current, err := getObject[T, P](ctx, key, c)
	if err != nil {
		return nil, err
	}
	if current == nil {
		if err := c.createObject(ctx, desired); !apierrors.IsAlreadyExists(err) {
			return desired, err
		}
		// The cache is stale, or the object lacks the label that the cache selects.
		current = new(T)
		if err := c.apiReader.Get(ctx, key, current); err != nil {
			return nil, wrapObjectError(err, "get", current, key.Name)
		}
	}
	before := current.DeepCopyObject()
	current.SetLabels(labels.Merge(current.GetLabels(), desired.GetLabels()))
	current.SetOwnerReferences(desired.GetOwnerReferences())
	if !isDeleting(current) {
		for _, finalizer := range desired.GetFinalizers() {
			controllerutil.AddFinalizer(current, finalizer)
		}
	}
	copyFields(current, desired)
	if equality.Semantic.DeepEqual(before, current) {
		return current, nil
	}
	if err := c.Update(ctx, current); err != nil {
		return current, wrapObjectError(err, "update", current, key.Name)
	}
	logWrite(ctx, "Updated object", current)
	return current, nil
}

// createObject creates object and logs that.
func (c kubeClient) createObject(ctx context.Context, object client.Object) error {
	if err := c.Create(ctx, object); err != nil {
		return wrapObjectError(err, "create", object, object.GetName())
	}
	logWrite(ctx, "Created object", object)
	return nil
}

// patchObject calls mutate and patches the changes that it made to object, if any. It fails with a conflict if object
// is stale.
func (c kubeClient) patchObject(ctx context.Context, object client.Object, mutate func()) error {
	before := object.DeepCopyObject().(client.Object)
	mutate()
	if equality.Semantic.DeepEqual(before, object) {
		return nil
	}
	if err := c.Patch(ctx, object, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})); err != nil {
		return wrapObjectError(err, "patch", object, object.GetName())
	}
	ctrl.LoggerFrom(ctx).V(1).Info("Patched object", "kind", getKind(object), "object", object.GetName())
	return nil
}

// deleteObject deletes object, if it still exists, and logs that. A UID precondition protects a newer object of the
// same name.
func (c kubeClient) deleteObject(ctx context.Context, object client.Object, options ...client.DeleteOption) error {
	options = append(options, client.Preconditions{UID: new(object.GetUID())})
	if err := c.Delete(ctx, object, options...); err != nil {
		return client.IgnoreNotFound(wrapObjectError(err, "delete", object, object.GetName()))
	}
	logWrite(ctx, "Deleted object", object)
	return nil
}

// removeFinalizer removes sandbox.Finalizer from object, if that still exists.
func (c kubeClient) removeFinalizer(ctx context.Context, object client.Object) error {
	return client.IgnoreNotFound(c.patchObject(ctx, object, func() { controllerutil.RemoveFinalizer(object, sandbox.Finalizer) }))
}

func logWrite(ctx context.Context, message string, object client.Object) {
	ctrl.LoggerFrom(ctx).Info(message, "kind", getKind(object), "object", object.GetName())
}

// wrapObjectError adds verb, the kind of objectType and name to err, which must not be nil.
func wrapObjectError(err error, verb string, objectType client.Object, name string) error {
	return fmt.Errorf("failed to %s %s %q: %w", verb, getKind(objectType), name, err)
}

// getKind returns the kind of object. It uses the Go type, because the TypeMeta of a typed object is usually empty.
func getKind(object runtime.Object) string {
	if untyped, ok := object.(*unstructured.Unstructured); ok {
		return untyped.GetKind()
	}
	return reflect.TypeOf(object).Elem().Name()
}

func isDeleting(object client.Object) bool { return object.GetDeletionTimestamp() != nil }
