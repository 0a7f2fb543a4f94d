package uninstall

import (
	"context"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/test/testenv"
)

// No kubelet serves this node, so the pod stays as it is until the test sets its phase.
const sandboxOnALostNode = `
apiVersion: v1
kind: Pod
metadata: {name: agent, labels: {sallyport.dev/managed: "true"}, finalizers: [sallyport.dev/sandbox]}
spec: {nodeName: lost, containers: [{name: agent, image: agent}]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: agent, labels: {sallyport.dev/managed: "true"}, finalizers: [sallyport.dev/sandbox, example.com/other]}
spec: {podSelector: {}}
`

func TestReleaseDeletesOnlyToolIngressPolicies(t *testing.T) {
	server := testenv.MustStartAPIServer(t)
	namespace := server.CreateTestNamespace(t)
	for name, labels := range map[string]string{
		"tool":    `{sallyport.dev/managed: "true", sallyport.dev/tool-service: tools}`,
		"sandbox": `{sallyport.dev/managed: "true"}`,
		"user":    `{sallyport.dev/tool-service: tools}`,
	} {
		server.MustApply(t, namespace, `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: `+name+`, labels: `+labels+`}, spec: {podSelector: {}}}`)
	}
	testenv.RequireNoError(t, Uninstaller{Client: server, Namespace: "default", Progress: func(string) {}}.StopAndRelease(t.Context()))
	for name, expectedDeleted := range map[string]bool{"tool": true, "sandbox": false, "user": false} {
		t.Run(name, func(t *testing.T) {
			err := server.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: name}, &networkingv1.NetworkPolicy{})
			if apierrors.IsNotFound(err) != expectedDeleted {
				t.Errorf("get NetworkPolicy %s returned %v, expected it deleted: %t", name, err, expectedDeleted)
			}
		})
	}
}

func TestNetworkPolicyIsRetainedUntilAgentStops(t *testing.T) {
	server := testenv.MustStartAPIServer(t)
	key := client.ObjectKey{Namespace: server.CreateTestNamespace(t), Name: "agent"}
	server.MustApply(t, key.Namespace, sandboxOnALostNode)
	getFinalizers := func() string {
		var policy networkingv1.NetworkPolicy
		testenv.RequireNoError(t, server.Get(t.Context(), key, &policy))
		return strings.Join(policy.Finalizers, " ")
	}

	cancelable, cancel := context.WithCancel(t.Context())
	defer cancel()
	u := Uninstaller{Client: server, Namespace: "default", Progress: func(step string) {
		if step == "stopping the sandboxes" {
			time.AfterFunc(8*pollInterval, cancel)
		}
	}}
	if err := u.StopAndRelease(cancelable); err == nil || !strings.Contains(err.Error(), key.String()) {
		t.Fatalf("the error should name the pod: %v", err)
	}
	if got := getFinalizers(); !strings.Contains(got, "sallyport.dev/sandbox") {
		t.Fatalf("the NetworkPolicy's finalizer was removed while its agent ran: %s", got)
	}

	var pod corev1.Pod
	testenv.RequireNoError(t, server.Get(t.Context(), key, &pod))
	pod.Status.Phase = corev1.PodFailed
	testenv.RequireNoError(t, server.Status().Update(t.Context(), &pod))
	testenv.RequireNoError(t, server.Delete(t.Context(), &pod, client.GracePeriodSeconds(0))) // As the kubelet would.
	testenv.RequireNoError(t, u.StopAndRelease(t.Context()))
	if got := getFinalizers(); got != "example.com/other" {
		t.Errorf("the finalizers are %q", got)
	}
	if err := server.Get(t.Context(), key, &pod); !apierrors.IsNotFound(err) {
		t.Errorf("the pod still exists: %v", err)
	}
}
