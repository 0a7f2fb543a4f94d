package webhooks

import (
	"context"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/authz/decision"
	"sallyport.dev/sallyport/internal/authz/identity"
	"sallyport.dev/sallyport/internal/authz/store"
)

// fakeApprovalClient serves one ToolInvocation, and allows every SubjectAccessReview.
type fakeApprovalClient struct {
	client.Client
	invocation v1alpha1.ToolInvocation
}

func (c *fakeApprovalClient) Get(_ context.Context, _ client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	c.invocation.DeepCopyInto(object.(*v1alpha1.ToolInvocation))
	return nil
}

func (*fakeApprovalClient) Create(_ context.Context, object client.Object, _ ...client.CreateOption) error {
	object.(*authorizationv1.SubjectAccessReview).Status.Allowed = true
	return nil
}

func TestApprovalMustMatchAnUnexpiredCall(t *testing.T) {
	expiresAt := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	approver := v1alpha1.User{Username: "grace"}
	cluster := &fakeApprovalClient{invocation: v1alpha1.ToolInvocation{
		ObjectMeta: metav1.ObjectMeta{Name: "call", UID: "uid"},
		Spec:       v1alpha1.ToolInvocationSpec{Stamp: &v1alpha1.InvocationStamp{Requester: v1alpha1.User{Username: "ci"}}},
		Status: v1alpha1.ToolInvocationStatus{
			Phase: v1alpha1.PhasePendingApproval, Digest: "digest", Rule: &v1alpha1.RuleRef{},
			Review: &v1alpha1.Review{ExpiresAt: metav1.NewTime(expiresAt)},
		},
	}}
	validStamp := &v1alpha1.ApprovalStamp{Approver: approver, InvocationUID: "uid"}
	for _, c := range []struct {
		name, digest   string
		stamp          *v1alpha1.ApprovalStamp
		remaining      time.Duration
		expectedPrefix string
	}{
		{"before expiresAt", "digest", validStamp, time.Second, ""},
		{"after expiresAt", "digest", validStamp, -time.Second, "CALL_EXPIRED: "},
		{"other digest", "other", validStamp, time.Second, "APPROVAL_MISMATCH: spec.digest"},
		{"no stamp", "digest", nil, time.Second, "APPROVAL_MISMATCH: spec.stamp"},
		{"stamp of another invocation", "digest", &v1alpha1.ApprovalStamp{Approver: approver, InvocationUID: "other"}, time.Second, "APPROVAL_MISMATCH: spec.stamp"},
		{"stamp of another approver", "digest", &v1alpha1.ApprovalStamp{InvocationUID: "uid"}, time.Second, "APPROVAL_MISMATCH: spec.stamp"},
	} {
		t.Run(c.name, func(t *testing.T) {
			h := &handlers{
				live: store.LiveReader{Reader: cluster}, access: identity.AccessReviewer{Client: cluster},
				clock: clocktesting.NewFakePassiveClock(expiresAt.Add(-c.remaining)),
			}
			approval := &v1alpha1.ToolApproval{Spec: v1alpha1.ToolApprovalSpec{InvocationRef: v1alpha1.LocalRef{Name: "call"}, Digest: c.digest, Stamp: c.stamp}}
			err := h.validateApproval(t.Context(), &admissionRequest[v1alpha1.ToolApproval]{user: approver, object: approval})
			denial, _ := decision.FindDenial(err)
			if (err == nil) != (c.expectedPrefix == "") || !strings.HasPrefix(denial.String(), c.expectedPrefix) {
				t.Errorf("validateApproval returned %v, expected the prefix %q", err, c.expectedPrefix)
			}
		})
	}
}
