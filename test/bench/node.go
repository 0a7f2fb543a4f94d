package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/test/harness"
	"sallyport.dev/sallyport/test/testenv"
)

var nodeRows = slices.Concat(agentRows, []string{"warm-start", "cold-start", "cold-start-bare"})

// nodeFixture is a namespace on the development cluster, whose node runs real pods.
type nodeFixture struct {
	cluster   *testenv.Cluster
	namespace string
	nameCount int
}

// measureNode measures the rows that need real pods. It skips them unless Sallyport is deployed on the development
// node.
func measureNode(ctx context.Context, b *bench) (err error) {
	f := &nodeFixture{}
	if err = testenv.CheckDevNode(); err == nil {
		f.cluster, err = testenv.ConnectToDevCluster()
	}
	if err == nil {
		err = f.cluster.Get(ctx, client.ObjectKey{Namespace: harness.OperatorNamespace, Name: "sallyport-manager"}, &appsv1.Deployment{})
	}
	if err != nil {
		fmt.Printf("%v: skipped because they need Sallyport on the development node (make deploy): %v\n", nodeRows, err)
		return nil
	}
	if f.namespace, err = f.cluster.CreateNamespace(ctx, "bench"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.cluster.DeleteNamespace(context.WithoutCancel(ctx), f.namespace)) }()
	return errors.Join(f.compareAgentCalls(ctx, b), f.compareWarmStarts(ctx, b), f.compareColdStarts(ctx, b))
}

func (f *nodeFixture) generateName(kind string) string {
	f.nameCount++
	return fmt.Sprint(kind, "-", f.nameCount)
}

// measureTimeToReady calls createPrerequisites, creates object, and returns the milliseconds from the first of those
// steps until isReady accepts a watch event. It updates object from each event.
func measureTimeToReady[T any, P interface {
	*T
	client.Object
}](ctx context.Context, f *nodeFixture, list client.ObjectList, object P, isReady func(P) bool, createPrerequisites ...func() error) (float64, error) {
	ctx, cancel := context.WithTimeout(ctx, testenv.Timeout)
	defer cancel()
	selection := []client.ListOption{client.InNamespace(f.namespace), client.MatchingFields{"metadata.name": object.GetName()}}
	events, err := f.cluster.Watch(ctx, list, append(selection, watchFromCache())...)
	if err != nil {
		return 0, err
	}
	defer events.Stop()
	started := time.Now()
	for _, create := range createPrerequisites {
		if err := create(); err != nil {
			return 0, err
		}
	}
	if err := f.cluster.Create(ctx, object); err != nil {
		return 0, err
	}
	for event := range events.ResultChan() {
		if observed, ok := event.Object.(P); ok && event.Type != watch.Deleted {
			if *object = *observed; isReady(observed) {
				return millisecondsSince(started), nil
			}
		}
	}
	return 0, fmt.Errorf("the watch ended before %q became ready: %+v", object.GetName(), object)
}

// watchFromCache returns an option that starts a watch immediately. By default a watch first waits for the API
// server's cache to catch up with etcd.
func watchFromCache() client.ListOption {
	return &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}}
}
