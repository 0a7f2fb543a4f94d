package doctor

import (
	"context"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/internal/protocol"
)

// minKubernetesVersion is the first version with field selectors for custom resources.
var minKubernetesVersion = version.MajorMinor(1, 31)

func (d Doctor) checkKubernetesVersion(context.Context) (Finding, error) {
	info, err := d.Discovery.ServerVersion()
	if err != nil {
		return Finding{}, err
	}
	serverVersion, err := version.ParseGeneric(info.GitVersion)
	if err != nil {
		return Finding{}, err
	}
	if serverVersion.LessThan(minKubernetesVersion) {
		return reportFailure(info.GitVersion+" is too old", fmt.Sprintf("upgrade to %s or later", minKubernetesVersion))
	}
	return reportOK("%s", info.GitVersion)
}

func (d Doctor) checkManager(ctx context.Context) (Finding, error) {
	var workload appsv1.Deployment
	return d.checkWorkload(ctx, "manager", &workload, func() (ready, desired int32) {
		return workload.Status.ReadyReplicas, ptr.Deref(workload.Spec.Replicas, 1)
	})
}

func (d Doctor) checkGateway(ctx context.Context) (Finding, error) {
	var workload appsv1.StatefulSet
	return d.checkWorkload(ctx, "gateway", &workload, func() (ready, desired int32) {
		return workload.Status.ReadyReplicas, ptr.Deref(workload.Spec.Replicas, 1)
	})
}

// checkWorkload gets the component's workload into object, and checks the counts that replicas reads from it.
func (d Doctor) checkWorkload(ctx context.Context, component string, object client.Object, replicas func() (ready, desired int32)) (Finding, error) {
	key := client.ObjectKey{Namespace: d.Namespace, Name: "sallyport-" + component}
	if err := d.Client.Get(ctx, key, object); apierrors.IsNotFound(err) {
		return reportFailure(key.String()+" does not exist", reinstallRemedy)
	} else if err != nil {
		return Finding{}, err
	}
	ready, desired := replicas()
	count := fmt.Sprintf("%d of %d replicas are ready", ready, desired)
	scaleUp := fmt.Sprintf("set %s.replicas to 2 or more", component)
	switch {
	case desired == 0:
		return reportFailure("it is scaled to zero, so calls are denied", scaleUp)
	case ready >= desired && desired == 1:
		return reportWarning("it has one replica, so calls are denied while that restarts", scaleUp)
	case ready >= desired:
		return reportOK("%s", count)
	}
	var pods corev1.PodList
	selector := client.MatchingLabels(protocol.BuildOperatorLabels(component))
	if err := d.Client.List(ctx, &pods, client.InNamespace(d.Namespace), selector); err != nil {
		return Finding{}, err
	}
	cause, remedy := diagnosePods(pods.Items)
	if remedy == "" {
		remedy = fmt.Sprintf("read kubectl -n %s logs -l app.kubernetes.io/component=%s", d.Namespace, component)
	}
	if ready == 0 {
		return reportFailure(count+cause, remedy)
	}
	return reportWarning(count+cause, remedy)
}

// diagnosePods returns why the first unscheduled or waiting pod is not running, as a suffix for a message, and a fix if
// one is known.
func diagnosePods(pods []corev1.Pod) (cause, remedy string) {
	for _, pod := range pods {
		for _, condition := range pod.Status.Conditions {
			if condition.Type != corev1.PodScheduled || condition.Status != corev1.ConditionFalse {
				continue
			}
			remedy = "add node capacity, or lower the pod's requests"
			if strings.Contains(condition.Message, "PersistentVolumeClaim") {
				remedy = "give the cluster a default StorageClass, or name one in gateway.audit.volume.storageClassName"
			}
			return fmt.Sprintf("; %s is not scheduled: %s", pod.Name, condition.Message), remedy
		}
		for _, container := range pod.Status.ContainerStatuses {
			if waiting := container.State.Waiting; waiting != nil {
				if strings.Contains(waiting.Reason, "Image") {
					remedy = "publish the images with make push, and set image.registry, image.tag and image.pullSecrets"
				}
				return fmt.Sprintf("; %s is waiting: %s %s", pod.Name, waiting.Reason, waiting.Message), remedy
			}
		}
	}
	return "", ""
}
