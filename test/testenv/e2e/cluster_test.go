// Package e2e checks that the development cluster has the properties that the other suites assume.
package e2e

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"sallyport.dev/sallyport/test/testenv"
)

// startPod runs a web server as a user other than root, with a volume of the default class at /data.
func startPod(t *testing.T, cluster *testenv.Cluster) (testenv.Container, string) {
	t.Helper()
	namespace := cluster.CreateTestNamespace(t)
	cluster.MustApply(t, namespace, `
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: v1
kind: Pod
metadata: {name: web, labels: {app: web}}
spec:
  runtimeClassName: second
  terminationGracePeriodSeconds: 1
  securityContext: {runAsNonRoot: true}
  volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
  containers:
  - name: web
    image: sallyport.local/toolbox:dev
    command: [sh, -c, "echo started; exec python3 -m http.server -d /data 8080"]
    volumeMounts: [{name: data, mountPath: /data}]
`)
	pod, err := cluster.WaitForReadyPod(t.Context(), namespace, map[string]string{"app": "web"})
	testenv.RequireNoError(t, err)
	return testenv.Container{Namespace: namespace, Pod: pod.Name}, pod.Status.PodIP
}

func TestPodHasToolsStorageExecAndLogs(t *testing.T) {
	t.Parallel()
	cluster := testenv.MustConnect(t)
	pod, _ := startPod(t, cluster)

	script := `git init -q -b main /data/repo && awk '{print $2}' | jq -c .; id -u >&2; exit 3`
	got, err := cluster.ExecWithInput(t.Context(), pod, strings.NewReader("a [1]"), "sh", "-c", script)
	testenv.RequireNoError(t, err)
	if expected := (testenv.Output{Stdout: "[1]\n", Stderr: "65532\n", ExitCode: 3}); got != expected {
		t.Errorf("got %+v, expected %+v", got, expected)
	}
	logs, err := cluster.GetLogs(t.Context(), pod)
	if !strings.HasPrefix(logs, "started\n") {
		t.Errorf("logs = %q (error: %v), expected the line \"started\" first", logs, err)
	}
}

func TestNetworkPolicyIsolatesAPodFromTheOutsideHost(t *testing.T) {
	t.Parallel()
	testenv.RequirePrerequisites(t, testenv.CheckDevNode)
	cluster := testenv.MustConnect(t)
	pod, podIP := startPod(t, cluster)
	listener, err := testenv.ListenOutside(t.Context(), ":0")
	testenv.RequireNoError(t, err)
	server := http.Server{Handler: http.NotFoundHandler(), ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	defer server.Close()

	runCurl := func(host string) error {
		url := "http://" + strings.Replace(listener.Addr().String(), testenv.OutsideIP, host, 1)
		output, err := cluster.Exec(t.Context(), pod, "curl", "-sS", "-m", "2", url)
		testenv.RequireNoError(t, err)
		if output.ExitCode != 0 {
			return errors.New(output.Stderr)
		}
		return nil
	}
	connectFromOutside := func() error { return checkConnection(t, testenv.DialFromOutside, podIP+":8080") }
	testenv.WaitUntil(t, func() error { return runCurl("any.name.outside.test") })
	testenv.WaitUntil(t, connectFromOutside)
	testenv.WaitUntil(t, func() error {
		return checkConnection(t, testenv.DialFromNode, "web."+pod.Namespace+".svc.cluster.local:80")
	})

	cluster.MustApply(t, pod.Namespace, `
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: deny-all}
spec: {podSelector: {}, policyTypes: [Ingress, Egress]}
`)
	testenv.WaitUntil(t, func() error {
		if runCurl(testenv.OutsideIP) == nil || connectFromOutside() == nil {
			return errors.New("traffic still passes")
		}
		return nil
	})
	testenv.RequireNoError(t, checkConnection(t, testenv.DialFromNode, podIP+":8080"))
}

func checkConnection(t *testing.T, dialer func(context.Context, string, string) (net.Conn, error), address string) error {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	conn, err := dialer(ctx, "tcp", address)
	if err != nil {
		return err
	}
	return conn.Close()
}

func TestOtherTestNamesAreForwardedToTheOutsideHost(t *testing.T) {
	testenv.RequirePrerequisites(t, testenv.CheckDevNode)
	dns, err := testenv.ListenOutsideUDP(t.Context(), ":53")
	testenv.RequireNoError(t, err)
	defer dns.Close()

	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return testenv.DialFromNode(ctx, network, testenv.NodeIP+":53")
	}}
	go func() { _, _ = resolver.LookupHost(t.Context(), "leaked.example.test.") }()

	testenv.RequireNoError(t, dns.SetDeadline(time.Now().Add(testenv.Timeout)))
	for query := make([]byte, 512); !strings.Contains(string(query), "leaked"); {
		_, _, err := dns.ReadFrom(query)
		testenv.RequireNoError(t, err)
	}
}

func TestComponentIsRestoredAfterAFault(t *testing.T) {
	testenv.RequirePrerequisites(t, testenv.CheckDevNode)
	cluster := testenv.MustConnect(t)
	readNamespace := func() error {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		return cluster.Clientset.CoreV1().RESTClient().Get().Resource("namespaces").Name("default").Do(ctx).Error()
	}
	t.Run("frozen etcd", func(t *testing.T) {
		testenv.WaitUntil(t, readNamespace)
		testenv.InjectFault(t, testenv.Etcd.Freeze)
		if err := readNamespace(); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a read returned %v, expected a timeout", err)
		}
	})
	testenv.WaitUntil(t, readNamespace)

	for name, terminate := range map[string]func(context.Context) error{"stopped": testenv.Kubelet.Stop, "killed": testenv.Kubelet.Kill} {
		reachKubelet := func() error { return checkConnection(t, testenv.DialFromNode, testenv.NodeIP+":10250") }
		t.Run(name+" kubelet", func(t *testing.T) {
			testenv.InjectFault(t, terminate)
			if reachKubelet() == nil {
				t.Error("the kubelet still accepts connections")
			}
		})
		testenv.WaitUntil(t, reachKubelet)
	}
}
