// Package podexec runs a command in a workspace's agent container, with the user's own credentials.
package podexec

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"
	"k8s.io/streaming/pkg/httpstream"

	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/internal/sandbox"
)

// Run runs command in the agent container of pod. It returns nil only if the command is confirmed to have succeeded,
// and an exec.CodeExitError if it failed. The Kubernetes client reports a lost stream as success, so a wrapper reports
// success with a distinct exit code.
func Run(ctx context.Context, config *rest.Config, pod types.NamespacedName, command []string, streams remotecommand.StreamOptions) error {
	err := RunUnverified(ctx, config, pod, append([]string{protocol.ProbeProgram, protocol.ExitSentinelCommand}, command...), streams)
	if exit, exited := errors.AsType[exec.CodeExitError](err); exited && exit.Code == protocol.ExitSentinel {
		return nil
	}
	return cmp.Or(err, errConnectionLost)
}

var errConnectionLost = errors.New("the connection to the pod's node was lost, and the command may still be running")

// RunUnverified is Run for a command whose output shows whether it completed. It also returns nil if the stream is
// lost.
func RunUnverified(ctx context.Context, config *rest.Config, pod types.NamespacedName, command []string, streams remotecommand.StreamOptions) error {
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return err
	}
	url := core.RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("exec").
		VersionedParams(&corev1.PodExecOptions{
			Container: sandbox.AgentContainer, Command: command,
			Stdin: streams.Stdin != nil, Stdout: streams.Stdout != nil, Stderr: streams.Stderr != nil, TTY: streams.Tty,
		}, scheme.ParameterCodec).URL()
	webSocket, err := remotecommand.NewWebSocketExecutor(config, http.MethodGet, url.String())
	if err != nil {
		return err
	}
	spdy, err := remotecommand.NewSPDYExecutor(config, http.MethodPost, url)
	if err != nil {
		return err
	}
	// As in kubectl. A WebSocket needs the verb get, and most roles for exec give only create.
	executor, err := remotecommand.NewFallbackExecutor(webSocket, spdy, httpstream.IsUpgradeFailure)
	if err != nil {
		return err
	}
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	if streams.Stdout != nil {
		streams.Stdout = abortingWriter{streams.Stdout, abort}
	}
	err = executor.StreamWithContext(ctx, streams)
	return cmp.Or(context.Cause(ctx), err)
}

// abortingWriter cancels the stream when a write fails, for example on a full disk. The executor would only log the error.
type abortingWriter struct {
	out   io.Writer
	abort context.CancelCauseFunc
}

func (w abortingWriter) Write(p []byte) (int, error) {
	n, err := w.out.Write(p)
	if err != nil {
		w.abort(err)
	}
	return n, err
}
