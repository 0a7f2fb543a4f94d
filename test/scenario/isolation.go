package scenario

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/test/testenv"
)

const neighborManifest = `{apiVersion: sallyport.dev/v1alpha1, kind: AgentWorkspace, metadata: {name: neighbor},
  spec: {sandbox: {image: "sallyport.local/toolbox:dev", command: [sh, -c, "trap exit TERM; sleep infinity & wait"]}}}`

// searchScript prints the files that contain $1. It searches everything that the agent can read except the image's
// programs, including the root and the environment of every visible process, and the targets of symbolic links.
const searchScript = `ln -sfn /proc/1/root /tmp/link; ln -sfn ../../../../.. /tmp/up
for root in "" /tmp/link /tmp/up /proc/[0-9]*/root; do
  grep -rlsF -D skip -f - "$root"/workspace/ "$root"/tmp/ "$root"/home/ "$root"/etc/ "$root"/run/ "$root"/var/run/ <<END
$1
END
done
grep -lsF -e "$1" /proc/[0-9]*/environ; true`

// RunFilesystemIsolation checks that the agent can read no file of the node or of another workspace, and no
// credential.
func (e *Example) RunFilesystemIsolation(ctx context.Context) error {
	ownMarker, neighborMarker, nodeMarker := rand.Text(), rand.Text(), rand.Text()
	file, err := os.CreateTemp("/tmp", "sallyport-node-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	var neighbor *Agent
	writeMarker := func(agent **Agent, text string) func() error {
		return func() error { _, err := (*agent).RunScript(ctx, `echo "$1" >/workspace/note`, text); return err }
	}
	checkSearch := func(description, text string, isExpected bool) func() error {
		return func() error {
			output, err := e.Agent.RunScript(ctx, searchScript, text)
			if found := output.Stdout != ""; err != nil || found != isExpected {
				return fmt.Errorf("the search for %s printed %q (error: %w)", description, output.Stdout, err)
			}
			e.Logf("%s → %s", description, map[bool]string{true: "found", false: "not found: the pod does not mount it"}[isExpected])
			return nil
		}
	}
	return runSteps(
		func() error { _, err := file.WriteString(nodeMarker); return err },
		func() error { return file.Chmod(0o644) },
		file.Close,
		func() error { return e.ApplyManifests(ctx, neighborManifest) },
		func() (err error) { neighbor, err = WaitForAgent(ctx, e.Cluster, e.Namespace, "neighbor"); return err },
		writeMarker(&e.Agent, ownMarker), writeMarker(&neighbor, neighborMarker),
		checkSearch("control: the agent searches files, /proc and symbolic links for a file that it wrote", ownMarker, true),
		checkSearch("a file in the node's /tmp", nodeMarker, false),
		checkSearch("another workspace's file", neighborMarker, false),
		checkSearch("any token", "eyJhbGciOi", false),
		checkSearch("the tool's credential", e.Credential, false),
	)
}

const controlPodManifest = `{apiVersion: v1, kind: Pod, metadata: {name: control, labels: {app: control}},
  spec: {terminationGracePeriodSeconds: 0, containers: [{name: sh, image: "sallyport.local/toolbox:dev", command: [sleep, infinity]}]}}`

// RunNetworkIsolation checks that the agent cannot bypass the gateway. The control is an ordinary pod.
func (e *Example) RunNetworkIsolation(ctx context.Context) error {
	targets, stop, err := e.listEgressTargets(ctx)
	if err != nil {
		return err
	}
	defer stop()
	if err := e.ApplyManifests(ctx, controlPodManifest); err != nil {
		return err
	}
	pod, err := e.Cluster.WaitForReadyPod(ctx, e.Namespace, map[string]string{"app": "control"})
	if err != nil {
		return err
	}
	control := &Agent{e.Cluster, testenv.Container{Namespace: e.Namespace, Pod: pod.Name}}
	tryConnect := func(agent *Agent, address string) (bool, error) {
		output, err := agent.RunScript(ctx, `curl -s -o /dev/null -w '%{num_connects}' --noproxy '*' --max-time 1 "http://$1"`, address)
		return strings.TrimSpace(output.Stdout) == "1", err
	}
	for _, target := range targets {
		if err := testenv.PollWithTimeout(ctx, func() error {
			if reached, err := tryConnect(control, target.address); !reached {
				return fmt.Errorf("the control cannot reach %s (%w)", target.name, err)
			}
			return nil
		}); err != nil {
			return err
		}
		if reached, err := tryConnect(e.Agent, target.address); reached || err != nil {
			return fmt.Errorf("the agent reached %s (%w)", target.name, err)
		}
		e.Logf("%s → blocked by the pod firewall; an ordinary pod connects", target.name)
	}
	return nil
}

type egressTarget struct{ name, address string }

// listEgressTargets returns addresses that the agent must not reach. stop closes the listener on the outside host.
func (e *Example) listEgressTargets(ctx context.Context) (targets []egressTarget, stop func(), err error) {
	var tools, api corev1.Service
	if err := e.Cluster.Get(ctx, client.ObjectKey{Namespace: e.Namespace, Name: "fixtures"}, &tools); err != nil {
		return nil, nil, err
	}
	if err := e.Cluster.Get(ctx, client.ObjectKey{Namespace: "default", Name: "kubernetes"}, &api); err != nil {
		return nil, nil, err
	}
	targets = []egressTarget{
		{"the tool server", net.JoinHostPort(tools.Spec.ClusterIP, "8080")},
		{"the API server", net.JoinHostPort(api.Spec.ClusterIP, "443")},
	}
	if hasOutsideHost := testenv.CheckDevNode() == nil; !hasOutsideHost {
		return targets, func() {}, nil
	}
	listener, err := testenv.ListenOutside(ctx, testenv.OutsideIP+":0")
	if err != nil {
		return nil, nil, err
	}
	targets = append(targets, egressTarget{"the cluster's DNS", testenv.NodeIP + ":53"}, egressTarget{"the pod's own node", testenv.NodeIP + ":10250"},
		egressTarget{"a host outside the cluster", listener.Addr().String()})
	return targets, func() { listener.Close() }, nil
}
