// Package metrics defines the manager's Prometheus metrics. No label value comes from a user or an agent, so the
// cardinality is bounded.
package metrics

import (
	"context"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"sallyport.dev/sallyport/api/v1alpha1"
)

const (
	phaseIndex    = "metrics.phase"
	scrapeTimeout = 2 * time.Second
)

var (
	pendingApprovals = prometheus.NewDesc("sallyport_pending_approvals", "Tool calls that are pending approval.", nil, nil)
	longestWait      = prometheus.NewDesc("sallyport_longest_approval_wait_seconds", "Age of the oldest tool call that is pending approval.", nil, nil)
	workspaces       = prometheus.NewDesc("sallyport_workspaces", "Workspaces, by the condition that is true.", []string{"condition"}, nil)
	expiry           = prometheus.NewDesc("sallyport_certificate_expiry_timestamp_seconds", "When the serving certificates expire.", nil, nil)

	admissionDenials = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "sallyport_admission_refusals_total", Help: "Requests that the admission webhooks denied, excluding validation errors.",
	}, []string{"reason"})
)

// CountAdmissionDenial counts one request that a webhook denied with reason.
func CountAdmissionDenial(reason v1alpha1.Reason) {
	admissionDenials.WithLabelValues(string(reason)).Inc()
}

// RegisterClusterGauges registers the gauges that are computed from the cached objects. Every replica of the manager
// reports the same values.
func RegisterClusterGauges(ctx context.Context, objects cache.Cache, certificateExpiry func() time.Time) error {
	err := objects.IndexField(ctx, &v1alpha1.ToolInvocation{}, phaseIndex, func(object client.Object) []string {
		return []string{string(object.(*v1alpha1.ToolInvocation).Status.Phase)}
	})
	if err != nil {
		return fmt.Errorf("failed to index ToolInvocations by phase: %w", err)
	}
	// Initialize the series that an alert uses, so that its first increase is visible.
	admissionDenials.WithLabelValues(string(v1alpha1.ReasonPolicyUnavailable))
	return metrics.Registry.Register(clusterCollector{objects, certificateExpiry})
}

// clusterCollector is a prometheus.Collector that reads the cache on each scrape.
type clusterCollector struct {
	reader            client.Reader
	certificateExpiry func() time.Time
}

func (clusterCollector) Describe(descriptions chan<- *prometheus.Desc) {
	for _, description := range []*prometheus.Desc{pendingApprovals, longestWait, workspaces, expiry} {
		descriptions <- description
	}
}

// Collect omits a gauge whose cache has not yet synced, because zero would be a wrong value.
func (c clusterCollector) Collect(samples chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	sendGauge := func(description *prometheus.Desc, value float64, labels ...string) {
		samples <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, value, labels...)
	}
	sendGauge(expiry, float64(c.certificateExpiry().Unix()))

	var pending v1alpha1.ToolInvocationList
	if c.reader.List(ctx, &pending, client.MatchingFields{phaseIndex: string(v1alpha1.PhasePendingApproval)}, client.UnsafeDisableDeepCopy) == nil {
		var longest time.Duration
		for i := range pending.Items {
			longest = max(longest, time.Since(pending.Items[i].CreationTimestamp.Time))
		}
		sendGauge(pendingApprovals, float64(len(pending.Items)))
		sendGauge(longestWait, longest.Seconds())
	}

	var all v1alpha1.AgentWorkspaceList
	if c.reader.List(ctx, &all, client.UnsafeDisableDeepCopy) == nil {
		for _, condition := range []string{v1alpha1.ConditionReady, v1alpha1.ConditionReconciling, v1alpha1.ConditionStalled} {
			var count float64
			for i := range all.Items {
				if meta.IsStatusConditionTrue(all.Items[i].Status.Conditions, condition) {
					count++
				}
			}
			sendGauge(workspaces, count, condition)
		}
	}
}
