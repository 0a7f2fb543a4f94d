package decision

import (
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"

	"sallyport.dev/sallyport/api/v1alpha1"
)

func TestReviewOfLargeGrantHasBoundedFindings(t *testing.T) {
	server, rule := &v1alpha1.ToolServer{}, v1alpha1.GrantRule{}
	for index := range 512 {
		name := fmt.Sprint("tool", index)
		rule.Tools = append(rule.Tools, name)
		server.Spec.Tools = append(server.Spec.Tools,
			v1alpha1.Tool{Name: name, InputSchema: runtime.RawExtension{Raw: []byte(`{"type":"object","properties":{"id":{}}}`)}})
	}
	for index := range 32 {
		rule.Where = append(rule.Where, v1alpha1.Constraint{Argument: fmt.Sprint("/missing", index), Absent: true})
	}
	grant := NewGrant(&v1alpha1.ToolGrant{Spec: v1alpha1.ToolGrantSpec{Rules: []v1alpha1.GrantRule{rule}}})
	if mismatches, _ := grant.CheckAgainstServer(NewServer(server)); len(mismatches) == 0 || len(mismatches) > 200 {
		t.Errorf("got %d findings, expected 1 to 200", len(mismatches))
	}
}
