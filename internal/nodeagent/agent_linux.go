package nodeagent

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/internal/sandbox"
)

const (
	// No event reports a new network namespace, so a pod that has no firewall is polled for. The interval grows
	// with the time since the last event, from the minimum to the maximum.
	minSyncInterval = 50 * time.Millisecond
	maxSyncInterval = 2 * time.Second
	backoffDivisor  = 20
)

// Options configure Run.
type Options struct {
	// NodeName selects the pods to isolate.
	NodeName string
	// OperatorNamespace holds the gateway's Service and pods.
	OperatorNamespace string
	// WatchNamespaces limit the sandboxes to those namespaces. None means all.
	WatchNamespaces []string
}

// Run keeps the firewall of each sandbox on the node current, until ctx ends. The process must be in the node's
// PID and network namespaces.
func Run(ctx context.Context, config *rest.Config, options Options) error {
	nodeNamespace, err := os.Stat("/proc/thread-self/ns/net")
	if err != nil {
		return fmt.Errorf("failed to identify the node's network namespace: %w", err)
	}
	cluster, err := watchCluster(ctx, config, options)
	if err != nil {
		return err
	}
	a := &agent{processes: processTable{directory: "/proc", nodeNamespace: nodeNamespace}, log: logr.FromContextOrDiscard(ctx)}
	lastEvent := time.Now()
	for {
		interval := maxSyncInterval
		if pending := a.syncFirewalls(cluster.listSandboxes(), cluster.listGatewayAddresses()); pending {
			interval = min(max(time.Since(lastEvent)/backoffDivisor, minSyncInterval), maxSyncInterval)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-cluster.changed:
			lastEvent = time.Now()
		case <-time.After(interval):
		}
	}
}

// agent tracks the firewalls that it has loaded. After a restart it loads every firewall again, which changes no rule.
type agent struct {
	processes processTable
	log       logr.Logger
	sandboxes map[types.UID]sandboxState
}

// sandboxState is the result of the last attempt to load one pod's firewall.
type sandboxState struct {
	namespace        podNamespace
	gatewayAddresses []netip.Addr
	err              error
}

// errNoProcess is normal while a pod starts, and permanent under a runtime that has its own kernel.
var errNoProcess = errors.New("no container of the pod runs on the node's kernel")

// syncFirewalls loads each firewall that is missing or outdated, and reports whether a starting pod still lacks one.
func (a *agent) syncFirewalls(pods []*corev1.Pod, gatewayAddresses []netip.Addr) (pending bool) {
	var processes map[types.UID][]string
	states := make(map[types.UID]sandboxState, len(pods))
	for _, pod := range pods {
		previous, known := a.sandboxes[pod.UID]
		states[pod.UID] = previous
		if known && previous.err == nil && a.processes.isCurrent(previous.namespace) && slices.Equal(previous.gatewayAddresses, gatewayAddresses) {
			continue
		}
		if processes == nil {
			var err error
			if processes, err = a.processes.listPodProcesses(); err != nil {
				a.log.Error(err, "Failed to find the sandboxes")
				return true
			}
		}
		state := sandboxState{gatewayAddresses: gatewayAddresses}
		state.namespace, state.err = a.loadFirewall(pod, processes[pod.UID], gatewayAddresses)
		states[pod.UID] = state
		pending = pending || state.err != nil && pod.Status.Phase == corev1.PodPending

		log := a.log.WithValues("namespace", pod.Namespace, "pod", pod.Name)
		if state.err == nil {
			log.Info("Loaded the pod firewall", "gatewayAddresses", gatewayAddresses)
		} else if !errors.Is(state.err, errNoProcess) && fmt.Sprint(previous.err) != state.err.Error() {
			log.Error(state.err, "Failed to load the pod firewall")
		}
	}
	a.sandboxes = states
	return pending
}

// loadFirewall loads the pod's firewall through the first of pids that is one of its containers.
func (a *agent) loadFirewall(pod *corev1.Pod, pids []string, gatewayAddresses []netip.Addr) (podNamespace, error) {
	for _, pid := range pids {
		if file, namespace := a.processes.openNamespace(pod.UID, pid); file != nil {
			return namespace, loadPodFirewall(file, pod, gatewayAddresses)
		}
	}
	return podNamespace{}, errNoProcess
}

// loadPodFirewall loads the rules for pod into namespace, and closes that file. It isolates the pod even if the
// kubelet's address cannot be found.
func loadPodFirewall(namespace *os.File, pod *corev1.Pod, gatewayAddresses []netip.Addr) error {
	defer namespace.Close()
	nodeAddresses, err := findProbeSources(namespace)
	return errors.Join(err, firewall{
		gatewayAddresses: gatewayAddresses,
		nodeAddresses:    nodeAddresses,
		servesTools:      v1alpha1.RunsToolServer(pod.Labels[sandbox.WorkspaceLabel]),
		probesBridge: slices.ContainsFunc(pod.Spec.Containers, func(container corev1.Container) bool {
			probe := container.StartupProbe
			return probe != nil && probe.TCPSocket != nil && probe.TCPSocket.Port.IntValue() == protocol.BridgePort
		}),
	}.loadRules(namespace))
}
