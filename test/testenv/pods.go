package testenv

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Container names a container. Name may be empty if the pod has only one.
type Container struct{ Namespace, Pod, Name string }

// Output is the result of a command.
type Output struct {
	Stdout, Stderr string
	ExitCode       int
}

// Exec runs a command in a container. A command that ran and failed is not an error: see its ExitCode.
func (c *Cluster) Exec(ctx context.Context, container Container, command ...string) (Output, error) {
	return c.ExecWithInput(ctx, container, nil, command...)
}

// ExecWithInput is Exec with standard input.
func (c *Cluster) ExecWithInput(ctx context.Context, container Container, stdin io.Reader, command ...string) (Output, error) {
	options := &corev1.PodExecOptions{Container: container.Name, Command: command, Stdin: stdin != nil, Stdout: true, Stderr: true}
	url := c.Clientset.CoreV1().RESTClient().Post().Namespace(container.Namespace).Resource("pods").Name(container.Pod).
		SubResource("exec").VersionedParams(options, scheme.ParameterCodec).URL()
	executor, err := remotecommand.NewSPDYExecutor(c.Config, http.MethodPost, url)
	if err != nil {
		return Output{}, err
	}
	var stdout, stderr strings.Builder
	err = executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: stdin, Stdout: &stdout, Stderr: &stderr})
	var exit exec.CodeExitError
	if err != nil && !errors.As(err, &exit) {
		return Output{}, fmt.Errorf("failed to exec in pod %s/%s: %w", container.Namespace, container.Pod, err)
	}
	return Output{Stdout: stdout.String(), Stderr: stderr.String(), ExitCode: exit.Code}, nil
}

// GetLogs returns what a container has written so far.
func (c *Cluster) GetLogs(ctx context.Context, container Container) (string, error) {
	text, err := c.Clientset.CoreV1().Pods(container.Namespace).GetLogs(container.Pod, &corev1.PodLogOptions{Container: container.Name}).Do(ctx).Raw()
	return string(text), err
}

// WaitForReadyPod waits up to Timeout for a pod that has the labels, is ready and is not being deleted.
func (c *Cluster) WaitForReadyPod(ctx context.Context, namespace string, labels map[string]string) (*corev1.Pod, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	var ready *corev1.Pod
	err := PollUntil(ctx, func() error {
		var pods corev1.PodList
		if err := c.List(ctx, &pods, client.InNamespace(namespace), client.MatchingLabels(labels)); err != nil {
			return err
		}
		var podStates strings.Builder
		for _, pod := range pods.Items {
			for _, condition := range pod.Status.Conditions {
				if condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue && pod.DeletionTimestamp == nil {
					ready = &pod
					return nil
				}
			}
			fmt.Fprintf(&podStates, "; %s is %s", pod.Name, pod.Status.Phase)
			for _, container := range append(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses...) {
				if waiting := container.State.Waiting; waiting != nil {
					fmt.Fprintf(&podStates, ", %s: %s %s", container.Name, waiting.Reason, waiting.Message)
				}
			}
		}
		return fmt.Errorf("no pod in %s with the labels %v is ready%s", namespace, labels, &podStates)
	})
	return ready, err
}
