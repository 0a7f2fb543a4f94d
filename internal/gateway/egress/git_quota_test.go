package egress

import (
	"context"
	"strings"
	"testing"

	"k8s.io/utils/clock"

	"sallyport.dev/sallyport/internal/authz/decision"
	"sallyport.dev/sallyport/internal/gateway/gitpack"
	"sallyport.dev/sallyport/internal/gateway/quota"
)

func TestHistoryCheckRunsInAnEvaluationOfItsWorkspace(t *testing.T) {
	for name, runStep := range map[string]func(context.Context, *historyCheck) error{
		"readPack": func(ctx context.Context, check *historyCheck) error {
			return check.readPack(ctx, check.graph, strings.NewReader("PACK\x00\x00\x00\x02\x00\x00\x00\x00"))
		},
		"isFastForward": func(ctx context.Context, check *historyCheck) error {
			_, err := check.isFastForward(ctx, &decision.RefUpdate{})
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			lease := quota.New(quota.Options{Clock: clock.RealClock{}}).NewLease(quota.Workspace{UID: "workspace"})
			check := &historyCheck{exchange: &exchange{lease: lease}, graph: gitpack.NewGraph(40, nil)}
			// A cancelled context fails only a step that must wait.
			ctx, cancel := context.WithCancel(t.Context())
			cancel()
			if err := runStep(ctx, check); err != nil {
				t.Fatalf("with no other evaluation: %v", err)
			}
			other, err := lease.StartEvaluation(t.Context(), nil)
			if err != nil {
				t.Fatal(err)
			}
			defer other.Finish()
			if err := runStep(ctx, check); err == nil || !strings.Contains(err.Error(), "CPU") {
				t.Errorf("during another evaluation: got %v, expected a denial", err)
			}
		})
	}
}
