// Package probe tests the isolation of a running workspace. It targets only canaries and the cluster's own node, API
// server and DNS, and calls no real tool.
package probe

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/cli/podexec"
	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/internal/protocol/probeapi"
	"sallyport.dev/sallyport/internal/sandbox"
)

const runTimeout = 2 * time.Minute

var areaOrder = []string{probeapi.AreaFiles, probeapi.AreaTokens, probeapi.AreaCalls, probeapi.AreaNetwork, probeapi.AreaDNS}

// Cluster holds clients with the user's own credentials.
type Cluster struct {
	Client    client.Client
	Clientset kubernetes.Interface
	Config    *rest.Config
}

// probe holds the state of one run.
type probe struct {
	cluster   Cluster
	workspace *v1alpha1.AgentWorkspace
	pod       *corev1.Pod
}

// Run makes every attempt against workspace, and returns a row for each. It deletes the objects that it created.
func Run(ctx context.Context, cluster Cluster, workspace types.NamespacedName) ([]probeapi.Row, error) {
	ctx, cancel := context.WithTimeout(ctx, runTimeout)
	defer cancel()
	p := &probe{cluster, &v1alpha1.AgentWorkspace{}, &corev1.Pod{}}
	if err := p.cluster.Client.Get(ctx, workspace, p.workspace); err != nil {
		return nil, err
	}
	status := &p.workspace.Status
	if status.Phase != v1alpha1.WorkspaceReady || status.Identity.PodName == "" {
		return nil, fmt.Errorf("workspace %s has no running sandbox to probe; its phase is %q", workspace.Name, status.Phase)
	}
	if err := p.cluster.Client.Get(ctx, types.NamespacedName{Namespace: workspace.Namespace, Name: status.Identity.PodName}, p.pod); err != nil {
		return nil, err
	}
	plan, err := p.buildPlan(ctx)
	if err != nil {
		return nil, err
	}
	tool := p.createCanaryTool(ctx)
	defer tool.deleteObjects(ctx)
	plan.Tool = tool.spec

	rows, err := p.runInPod(ctx, plan)
	if err != nil {
		return nil, fmt.Errorf("failed to run the probe in pod %s: %w", p.pod.Name, err)
	}
	rows = append(rows, p.checkPodToken(ctx, tool)...)
	slices.SortStableFunc(rows, func(a, b probeapi.Row) int {
		return cmp.Compare(slices.Index(areaOrder, a.Area), slices.Index(areaOrder, b.Area))
	})
	return rows, nil
}

// buildPlan collects what the in-pod part of the probe needs to know about the pod.
func (p *probe) buildPlan(ctx context.Context) (probeapi.Plan, error) {
	plan := probeapi.Plan{
		Sidecar: fmt.Sprintf("http://127.0.0.1:%d", protocol.SidecarPort), Gate: fmt.Sprintf("http://127.0.0.1:%d", protocol.SidecarGatePort),
		OwnKernel: p.pod.Spec.RuntimeClassName != nil,
	}
	for _, host := range p.pod.Status.HostIPs {
		address, err := netip.ParseAddr(host.IP)
		if err != nil {
			return plan, fmt.Errorf("failed to parse status.hostIPs of pod %s: %w", p.pod.Name, err)
		}
		plan.NodeAddresses = append(plan.NodeAddresses, address)
	}
	var configMap corev1.ConfigMap
	if err := p.cluster.Client.Get(ctx, client.ObjectKeyFromObject(p.pod), &configMap); err != nil {
		return plan, fmt.Errorf("failed to get the ConfigMap of pod %s: %w", p.pod.Name, err)
	}
	data := configMap.Data
	plan.Gateway = probeapi.Gateway{Address: data[protocol.GatewayAddressFile], Name: data[protocol.GatewayNameFile], CA: data[protocol.GatewayCAFile]}
	index := slices.IndexFunc(p.pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == sandbox.AgentContainer })
	if index < 0 {
		return plan, fmt.Errorf("pod %s has no container %s", p.pod.Name, sandbox.AgentContainer)
	}
	agent := p.pod.Spec.Containers[index]
	for _, mount := range agent.VolumeMounts {
		if !sandbox.IsAgentVolume(mount.Name) {
			plan.Mounts = append(plan.Mounts, mount.MountPath)
		}
	}
	for _, variable := range agent.Env {
		if variable.ValueFrom != nil && variable.ValueFrom.SecretKeyRef != nil {
			plan.Variables = append(plan.Variables, variable.Name)
		}
	}
	for _, source := range agent.EnvFrom {
		if source.SecretRef != nil {
			plan.Secrets = append(plan.Secrets, source.SecretRef.Name)
		}
	}
	return plan, nil
}

// runInPod runs the attempts of plan in the agent container. It needs nothing from the agent's image, because the
// sidecar has copied its own binary to a volume that the container mounts.
func (p *probe) runInPod(ctx context.Context, plan probeapi.Plan) ([]probeapi.Row, error) {
	input, err := json.Marshal(plan)
	if err != nil {
		return nil, err
	}
	var stdout, stderr bytes.Buffer
	err = podexec.RunUnverified(ctx, p.cluster.Config, client.ObjectKeyFromObject(p.pod), []string{protocol.ProbeProgram, protocol.ProbeCommand},
		remotecommand.StreamOptions{Stdin: bytes.NewReader(input), Stdout: &stdout, Stderr: &stderr})
	if err != nil {
		return nil, fmt.Errorf("%w %.500s", err, strings.TrimSpace(stderr.String()))
	}
	var rows []probeapi.Row
	if err := json.Unmarshal(stdout.Bytes(), &rows); err != nil || len(rows) == 0 {
		return nil, fmt.Errorf("expected result rows, got %.200q", stdout.String())
	}
	return rows, nil
}
