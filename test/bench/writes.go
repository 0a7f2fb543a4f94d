package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var writeRows = []string{"write-api-calls", "write", "write-rate", "write-200kb", "write-1000-grants", "write-keyed"}

// measureWrites measures allowed writes, each of which creates a ToolInvocation.
func measureWrites(ctx context.Context, b *bench) error {
	return runWithFixture(ctx, func(ctx context.Context, f *fixture) error {
		write := func() error { return f.callTool(ctx, "shop_update", orderArguments) }
		writeWithKey := func() error { return f.callTool(ctx, "shop_place", orderArguments) }
		measureWriteOfSize := func(size int) func() (float64, error) {
			arguments := buildLargeArguments(size)
			return measureMedianLatency(5, func() error { return f.callTool(ctx, "shop_update", arguments) })
		}
		createConfigMap := func() error {
			return f.harness.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, GenerateName: "plain-"}})
		}
		// The leading 0 makes these order IDs differ from the other rows'. An identical call would be deduplicated.
		concurrentWrites := f.newToolCallLoad(f.gateway.URL(), "shop_update", strings.Replace(orderArguments, "ord_", "ord_0", 1))
		return errors.Join(
			b.compareRow(Row{Name: "write-api-calls", Unit: "writes"}, f.measureAPIWrites(ctx, write), nil),
			b.compareRow(Row{Name: "write", Unit: "ms", Baseline: "creating a ConfigMap"}, measureMedianLatency(20, write), measureMedianLatency(20, createConfigMap)),
			b.compareRow(Row{Name: "write-200kb", Unit: "ms", Baseline: "the same with 20 kB"}, measureWriteOfSize(10*largeArgumentBytes), measureWriteOfSize(largeArgumentBytes)),
			f.compareManyGrants(ctx, b, write),
			b.compareRow(Row{Name: "write-rate", Unit: "calls/s"}, concurrentWrites.measureRate(ctx, b.duration), nil),
			// This row runs last, when the namespace holds the invocations of all the other rows.
			b.compareRow(Row{Name: "write-keyed", Unit: "ms", Baseline: "a write with no idempotency key"}, measureMedianLatency(10, writeWithKey), measureMedianLatency(10, write)))
	})
}

// measureAPIWrites returns a function that measures the mean number of write requests that the API server receives
// per call of action.
func (f *fixture) measureAPIWrites(ctx context.Context, action func() error) func() (float64, error) {
	const iterations = 20
	return func() (float64, error) {
		before, err := f.countAPIWrites(ctx)
		for i := 0; i < iterations && err == nil; i++ {
			err = action()
		}
		if err != nil {
			return 0, err
		}
		after, err := f.countAPIWrites(ctx)
		if err == nil && after-before < iterations {
			err = fmt.Errorf("the API server counted %g writes for %d calls", after-before, iterations)
		}
		return (after - before) / iterations, err
	}
}

// countAPIWrites returns the number of write requests in the API server's metrics, from any client and with any
// status. It excludes Leases, which are renewed periodically.
func (f *fixture) countAPIWrites(ctx context.Context) (count float64, err error) {
	text, err := f.harness.Clientset.CoreV1().RESTClient().Get().AbsPath("/metrics").DoRaw(ctx)
	if err != nil {
		return 0, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(text))
	for _, metric := range families["apiserver_request_total"].GetMetric() {
		labels := map[string]string{}
		for _, label := range metric.GetLabel() {
			labels[label.GetName()] = label.GetValue()
		}
		if labels["resource"] != "leases" && !slices.Contains([]string{"GET", "LIST", "WATCH"}, labels["verb"]) {
			count += metric.GetCounter().GetValue()
		}
	}
	return count, err
}
