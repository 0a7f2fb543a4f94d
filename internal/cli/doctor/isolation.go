package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/internal/sandbox"
)

const filteredRoutes = "the node, ICMP, UDP, IPv6 and further interfaces"

// checkNodeAgent verifies that a node agent runs on every node that it selects, and on every node with a sandbox.
func (d Doctor) checkNodeAgent(ctx context.Context) (Finding, error) {
	var daemonSet appsv1.DaemonSet
	if err := d.Client.Get(ctx, client.ObjectKey{Namespace: d.Namespace, Name: "sallyport-node-agent"}, &daemonSet); apierrors.IsNotFound(err) {
		return reportWarning("it is not installed, so only the network plugin isolates sandboxes; routes by "+filteredRoutes+" are checked only when a sandbox starts",
			"set nodeAgent.enabled, or run sallyport probe after each change to the network")
	} else if err != nil {
		return Finding{}, err
	}
	var agents corev1.PodList
	if err := d.Client.List(ctx, &agents, client.InNamespace(d.Namespace), client.MatchingLabels(protocol.BuildOperatorLabels("node-agent"))); err != nil {
		return Finding{}, err
	}
	ready, desired := daemonSet.Status.NumberAvailable, daemonSet.Status.DesiredNumberScheduled
	count := fmt.Sprintf("it is ready on %d of %d nodes", ready, desired)
	if len(agents.Items) == 0 {
		return reportFailure(count+", and has no pod, so no sandbox starts", fmt.Sprintf("run kubectl label --overwrite namespace %s "+
			"pod-security.kubernetes.io/enforce=privileged, and check nodeAgent.nodeSelector", d.Namespace))
	}
	cause, remedy := diagnosePods(agents.Items)
	if remedy == "" {
		remedy = fmt.Sprintf("read kubectl -n %s logs -l app.kubernetes.io/component=node-agent, and check nodeAgent.nodeSelector and nodeAgent.tolerations", d.Namespace)
	}
	var sandboxes corev1.PodList
	if err := d.Client.List(ctx, &sandboxes, client.MatchingLabels{sandbox.ManagedLabel: "true"}); err != nil {
		return Finding{}, err
	}
	switch nodes := findNodesWithoutAgent(sandboxes.Items, agents.Items); {
	case len(nodes) > 0:
		return reportFailure(fmt.Sprintf("%s; %d with sandboxes have none: %s%s", count, len(nodes), strings.Join(nodes[:min(len(nodes), maxListedNames)], ", "), cause), remedy)
	case ready == 0:
		return reportFailure(count+cause, remedy)
	case ready < desired:
		return reportWarning(count+cause, remedy)
	}
	return reportOK("%s; the pod firewall filters %s", count, filteredRoutes)
}

// findNodesWithoutAgent returns the sorted names of the nodes that run one of sandboxes and none of agents.
func findNodesWithoutAgent(sandboxes, agents []corev1.Pod) []string {
	nodes := map[string]bool{}
	for i := range sandboxes {
		if pod := &sandboxes[i]; pod.Spec.NodeName != "" && !sandbox.IsTerminated(pod) {
			nodes[pod.Spec.NodeName] = true
		}
	}
	for _, pod := range agents {
		if slices.ContainsFunc(pod.Status.ContainerStatuses, func(status corev1.ContainerStatus) bool { return status.Ready }) {
			delete(nodes, pod.Spec.NodeName)
		}
	}
	return slices.Sorted(maps.Keys(nodes))
}
