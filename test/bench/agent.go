package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/internal/sandbox"
	"sallyport.dev/sallyport/test/externalhost"
	"sallyport.dev/sallyport/test/sandboxtest"
	"sallyport.dev/sallyport/test/testenv"
)

var agentRows = append(listRowNames(clusterCommands), "agent-read", "agent-write", "sidecar-rss")

// compareAgentCalls measures calls from the agent's container, through its sidecar and the gateway, to a tool server
// on the external test host. It then measures the CLI commands that need this workspace.
func (f *nodeFixture) compareAgentCalls(ctx context.Context, b *bench) (err error) {
	if !slices.ContainsFunc(agentRows, b.isSelected) {
		return nil
	}
	listener, err := testenv.ListenOutside(ctx, ":0")
	if err != nil {
		return err
	}
	defer externalhost.ServeTLS(listener, http.HandlerFunc(serveTool))()
	toolURL := fmt.Sprintf("https://shop.%s:%d/mcp", externalhost.Domain, listener.Addr().(*net.TCPAddr).Port)

	policy := &v1alpha1.AgentPolicy{ObjectMeta: metav1.ObjectMeta{Name: f.namespace}}
	defer func() {
		err = errors.Join(err, client.IgnoreNotFound(f.cluster.Delete(context.WithoutCancel(ctx), policy)))
	}()
	err = f.cluster.ApplyYAML(ctx, f.namespace, strings.NewReplacer(
		"{serviceRef: {name: shop, port: 8080}, path: /mcp}", fmt.Sprintf("{url: %q}", toolURL),
		"AgentPolicy\nmetadata: {name: shop}\nspec:",
		fmt.Sprintf("AgentPolicy\nmetadata: {name: %s}\nspec:\n  namespaceSelector: {matchLabels: {%s: %[1]s}}", f.namespace, corev1.LabelMetadataName),
		"sandbox: {image: agent}", sandboxtest.FormatSandbox(sandboxtest.IdleScript),
	).Replace(fixtureManifests))
	if err != nil {
		return err
	}
	spec := newIdleSandbox()
	baselinePod := &corev1.Pod{ObjectMeta: f.newObjectMeta("plain"), Spec: corev1.PodSpec{Containers: []corev1.Container{{
		Name: "agent", Image: spec.Image, Command: spec.Command,
	}}}}
	if _, err := f.startPod(ctx, baselinePod); err != nil {
		return err
	}
	baselineContainer := testenv.Container{Namespace: f.namespace, Pod: baselinePod.Name}
	if _, err := f.cluster.ExecWithInput(ctx, baselineContainer, strings.NewReader(string(externalhost.CA())), "sh", "-c", "cat >/dev/shm/ca.crt"); err != nil {
		return err
	}
	pod, err := f.cluster.WaitForReadyPod(ctx, f.namespace, map[string]string{sandbox.WorkspaceLabel: "clerk"})
	if err != nil {
		return err
	}
	agent, sidecarURL := testenv.Container{Namespace: f.namespace, Pod: pod.Name, Name: sandbox.AgentContainer}, fmt.Sprintf("http://127.0.0.1:%d%s", protocol.SidecarPort, protocol.MCPPath)
	measureRead := f.measureCurlLatency(ctx, agent, sidecarURL, "shop_get", 200)
	if err := waitUntil(ctx, func() error { _, err := measureRead(); return err }); err != nil {
		return err
	}
	return errors.Join(
		b.compareRow(Row{Name: "agent-read", Unit: "ms", Baseline: "a plain pod that calls the tool server itself"},
			measureRead, f.measureCurlLatency(ctx, baselineContainer, toolURL, "get", 200, "--cacert", "/dev/shm/ca.crt")),
		b.compareRow(Row{Name: "agent-write", Unit: "ms"}, f.measureCurlLatency(ctx, agent, sidecarURL, "shop_update", 20), nil),
		b.compareRow(Row{Name: "sidecar-rss", Unit: "MB"}, func() (float64, error) {
			if _, err := measureRead(); err != nil {
				return 0, err
			}
			return readSidecarRSS(pod.UID)
		}, nil),
		f.measureClusterCommands(ctx, b))
}

// measureCurlLatency returns a function that runs curl in container, calls tool at url iterations times on one
// connection, and returns the median latency in milliseconds. It uses curl's own timings, which exclude the exec.
func (f *nodeFixture) measureCurlLatency(ctx context.Context, container testenv.Container, url, tool string, iterations int, flags ...string) func() (float64, error) {
	const timePrefix = "seconds="
	body, n := newTemplateRenderer(buildToolCall(tool, orderArguments)), int64(0)
	return func() (float64, error) {
		var config []string
		for range iterations {
			n++
			config = append(config, fmt.Sprintf("url %s\njson %q\nwrite-out \"\\n%s%%{time_total}\\n\"\n%s\n", url, body(n), timePrefix, strings.Join(flags, " ")))
		}
		output, err := f.cluster.ExecWithInput(ctx, container, strings.NewReader(strings.Join(config, "next\n")), "curl", "-sS", "--config", "-")
		if err != nil {
			return 0, err
		}
		var samples []float64
		for line := range strings.Lines(output.Stdout) {
			if text, ok := strings.CutPrefix(strings.TrimSpace(line), timePrefix); ok {
				seconds, err := strconv.ParseFloat(text, 64)
				if err != nil {
					return 0, err
				}
				samples = append(samples, 1000*seconds)
			}
		}
		if len(samples) != iterations || strings.Count(output.Stdout, toolResultMarker) != iterations {
			return 0, fmt.Errorf("expected %d successful calls of tool %q, got: %.500s%.500s", iterations, tool, output.Stderr, output.Stdout)
		}
		return computeMedian(samples), nil
	}
}

// readSidecarRSS returns the resident set size, in MiB, of the sidecar of the pod with the given UID. The development
// node runs on this machine, so its processes are visible in /proc.
func readSidecarRSS(pod types.UID) (float64, error) {
	processes, err := procfs.AllProcs()
	if err != nil {
		return 0, err
	}
	for _, process := range processes {
		// Ignore errors: a process that has exited since it was listed has no name and no cgroups.
		name, _ := process.Comm()
		groups, _ := process.Cgroups()
		if name == "sidecar" && slices.ContainsFunc(groups, func(group procfs.Cgroup) bool { return strings.Contains(group.Path, string(pod)) }) {
			return readRSS(process.PID)
		}
	}
	return 0, fmt.Errorf("found no sidecar process for the pod with UID %s", pod)
}
