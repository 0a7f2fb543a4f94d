package scenario

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/internal/audit"
	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/test/testenv"
)

// OperatorNamespace is where `make deploy` installs the chart.
const OperatorNamespace = "sallyport-system"

// Workload is a Deployment or a StatefulSet, and the labels of its pods.
type Workload struct {
	Object client.Object
	Labels map[string]string
}

// NewManagerWorkload returns the Deployment of the installed manager.
func NewManagerWorkload() Workload {
	return Workload{&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: OperatorNamespace, Name: "sallyport-manager"}}, protocol.BuildOperatorLabels("manager")}
}

// NewGatewayWorkload returns the StatefulSet of the installed gateway.
func NewGatewayWorkload() Workload {
	return Workload{&appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: OperatorNamespace, Name: "sallyport-gateway"}}, protocol.BuildOperatorLabels("gateway")}
}

// ListPods returns the workload's pods.
func (w Workload) ListPods(ctx context.Context, cluster *testenv.Cluster) ([]corev1.Pod, error) {
	var pods corev1.PodList
	err := cluster.List(ctx, &pods, client.InNamespace(w.Object.GetNamespace()), client.MatchingLabels(w.Labels))
	return pods.Items, err
}

// RunWhileStopped scales the workload to zero, calls action, and restores the replica count.
func (w Workload) RunWhileStopped(ctx context.Context, cluster *testenv.Cluster, action func() error) error {
	replicas, err := w.scaleReplicas(ctx, cluster, 0)
	if err == nil {
		err = action()
	}
	_, restoreErr := w.scaleReplicas(context.WithoutCancel(ctx), cluster, max(1, replicas))
	return errors.Join(err, restoreErr)
}

// scaleReplicas sets the replica count, waits until exactly that many pods exist and are ready, and returns the
// previous count.
func (w Workload) scaleReplicas(ctx context.Context, cluster *testenv.Cluster, replicas int32) (previousReplicas int32, err error) {
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		var scale autoscalingv1.Scale
		if err := cluster.SubResource("scale").Get(ctx, w.Object, &scale); err != nil {
			return err
		}
		previousReplicas, scale.Spec.Replicas = scale.Spec.Replicas, replicas
		return cluster.SubResource("scale").Update(ctx, w.Object, client.WithSubResourceBody(&scale))
	})
	if err != nil {
		return previousReplicas, err
	}
	return previousReplicas, testenv.PollWithTimeout(ctx, func() error {
		pods, err := w.ListPods(ctx, cluster)
		if err == nil && (len(pods) != int(replicas) || slices.ContainsFunc(pods, isUnready)) {
			err = fmt.Errorf("%s has %d pods, expected %d that are all ready", w.Object.GetName(), len(pods), replicas)
		}
		return err
	})
}

func isUnready(pod corev1.Pod) bool {
	return !slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// AuditRecord is an entry of the audit log, and its audit ID.
type AuditRecord struct {
	audit.Entry
	ID string
}

// ReadAuditLog returns the records of namespace from the gateways' standard output, oldest first.
func ReadAuditLog(ctx context.Context, cluster *testenv.Cluster, namespace string) ([]AuditRecord, error) {
	pods, err := NewGatewayWorkload().ListPods(ctx, cluster)
	if err != nil {
		return nil, err
	}
	var records []AuditRecord
	for _, pod := range pods {
		log, err := cluster.GetLogs(ctx, testenv.Container{Namespace: pod.Namespace, Pod: pod.Name})
		if err != nil {
			return nil, err
		}
		for line := range strings.SplitSeq(log, "\n") {
			var entry audit.Entry
			if strings.Contains(line, namespace) && json.Unmarshal([]byte(line), &entry, audit.JSONOptions) == nil && entry.Version > 0 && entry.Namespace == namespace {
				records = append(records, AuditRecord{entry, audit.ComputeID([]byte(line))})
			}
		}
	}
	slices.SortStableFunc(records, func(a, b AuditRecord) int { return a.Time.Compare(b.Time) })
	return records, nil
}
