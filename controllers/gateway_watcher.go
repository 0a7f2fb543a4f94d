package controllers

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/internal/sandbox"
)

// +kubebuilder:rbac:groups="",resources=services,verbs=get

const gatewayPollInterval = 2 * time.Second

// gatewayWatcher polls the gateway's address and CA bundles, which the ConfigMap of every sandbox contains.
type gatewayWatcher struct {
	apiReader client.Reader
	options   Options
	// current is nil until both the address and the CA bundles are available.
	current     atomic.Pointer[sandbox.Gateway]
	subscribers []chan event.GenericEvent
}

// subscribeToChanges returns a source that sends eventHandler an event without a namespace after each change. It must
// be called before Start.
func (w *gatewayWatcher) subscribeToChanges(eventHandler handler.EventHandler) source.Source {
	events := make(chan event.GenericEvent, 1)
	w.subscribers = append(w.subscribers, events)
	return source.Channel(events, eventHandler)
}

// Start polls until ctx is done. It implements manager.Runnable.
func (w *gatewayWatcher) Start(ctx context.Context) error {
	for {
		if err := w.refreshGateway(ctx); err != nil && ctx.Err() == nil {
			ctrl.LoggerFrom(ctx).Error(err, "Failed to read the gateway's address and CA bundles")
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(gatewayPollInterval):
		}
	}
}

// refreshGateway updates w.current, and notifies the subscribers if it changed.
func (w *gatewayWatcher) refreshGateway(ctx context.Context) error {
	var service corev1.Service
	if err := w.apiReader.Get(ctx, client.ObjectKey{Namespace: w.options.Namespace, Name: w.options.GatewayService}, &service); err != nil {
		return wrapObjectError(err, "get", &service, w.options.GatewayService)
	}
	if net.ParseIP(service.Spec.ClusterIP) == nil {
		return fmt.Errorf("the Service %q has no cluster IP", service.Name)
	}
	gatewayCA, egressCA := w.options.CABundles()
	if len(gatewayCA) == 0 || len(egressCA) == 0 {
		return errors.New("the CAs have not been issued")
	}
	next := sandbox.Gateway{
		Address: net.JoinHostPort(service.Spec.ClusterIP, strconv.Itoa(protocol.GatewayPort)),
		Name:    fmt.Sprintf("%s.%s.svc", service.Name, service.Namespace),
		CA:      string(gatewayCA), EgressCA: string(egressCA),
		WithoutNodeAgent: w.options.WithoutNodeAgent,
	}
	if previous := w.current.Swap(&next); previous != nil && *previous == next {
		return nil
	}
	ctrl.LoggerFrom(ctx).Info("The gateway's address or CA bundles changed", "address", next.Address)
	for _, subscriber := range w.subscribers {
		select {
		case subscriber <- event.GenericEvent{Object: &corev1.Service{}}:
		default: // An event is already queued.
		}
	}
	return nil
}
