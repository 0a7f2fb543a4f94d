package nodeagent

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/internal/sandbox"
)

// +kubebuilder:rbac:groups="",resources=pods,verbs=list;watch
// +kubebuilder:rbac:groups="",namespace=system,resources=pods;services,verbs=list;watch

// clusterState holds the node's sandbox pods, and the gateway's Service and pods.
type clusterState struct {
	sandboxes, gateway []cache.Store
	// changed receives a value after any of them has changed.
	changed chan struct{}
}

// watchCluster starts the informers and waits for their caches to sync, so that no firewall is replaced by one that
// lacks the gateway's addresses.
func watchCluster(ctx context.Context, config *rest.Config, options Options) (*clusterState, error) {
	client, err := coreclient.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("failed to create the API client: %w", err)
	}
	state := &clusterState{changed: make(chan struct{}, 1)}
	var synced []cache.InformerSynced
	watch := func(resource string, kind runtime.Object, namespace string, selector labels.Set, fieldSelector fields.Set) cache.Store {
		store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
			ListerWatcher: cache.NewFilteredListWatchFromClient(client.RESTClient(), resource, namespace, func(list *metav1.ListOptions) {
				list.LabelSelector, list.FieldSelector = selector.String(), fieldSelector.String()
			}),
			ObjectType: kind,
			Handler:    cache.ResourceEventHandlerFuncs{AddFunc: state.signalChange, DeleteFunc: state.signalChange, UpdateFunc: func(_, object any) { state.signalChange(object) }},
		})
		go informer.RunWithContext(ctx)
		synced = append(synced, informer.HasSynced)
		return store
	}

	namespaces := options.WatchNamespaces
	if len(namespaces) == 0 {
		namespaces = []string{metav1.NamespaceAll}
	}
	for _, namespace := range namespaces {
		state.sandboxes = append(state.sandboxes,
			watch("pods", &corev1.Pod{}, namespace, labels.Set{sandbox.ManagedLabel: "true"}, fields.Set{"spec.nodeName": options.NodeName}))
	}
	state.gateway = []cache.Store{
		watch("pods", &corev1.Pod{}, options.OperatorNamespace, protocol.BuildOperatorLabels("gateway"), nil),
		watch("services", &corev1.Service{}, options.OperatorNamespace, protocol.BuildOperatorLabels("gateway"), nil),
	}
	if !cache.WaitForCacheSync(ctx.Done(), synced...) {
		return nil, fmt.Errorf("failed to load the sandboxes and the gateway's addresses: %w", context.Cause(ctx))
	}
	return state, nil
}

func (s *clusterState) signalChange(any) {
	select {
	case s.changed <- struct{}{}:
	default: // A notification is pending.
	}
}

// listSandboxes returns the sandbox pods that may have a running container.
func (s *clusterState) listSandboxes() []*corev1.Pod {
	var pods []*corev1.Pod
	for _, store := range s.sandboxes {
		for _, object := range store.List() {
			if pod := object.(*corev1.Pod); !sandbox.IsTerminated(pod) && !pod.Spec.HostNetwork {
				pods = append(pods, pod)
			}
		}
	}
	return pods
}

// listGatewayAddresses returns the sorted addresses of the gateway's Service and running pods.
func (s *clusterState) listGatewayAddresses() []netip.Addr {
	var addresses []netip.Addr
	add := func(text string) {
		if address, err := netip.ParseAddr(text); err == nil { // A headless Service has "None".
			addresses = append(addresses, address)
		}
	}
	for _, store := range s.gateway {
		for _, object := range store.List() {
			switch object := object.(type) {
			case *corev1.Service:
				for _, ip := range object.Spec.ClusterIPs {
					add(ip)
				}
			case *corev1.Pod:
				// Another pod may have the address of a terminated pod.
				for _, ip := range object.Status.PodIPs {
					if !sandbox.IsTerminated(object) {
						add(ip.IP)
					}
				}
			}
		}
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return slices.Compact(addresses)
}
