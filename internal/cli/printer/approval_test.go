package printer

import (
	"strings"
	"testing"
	"time"

	"sallyport.dev/sallyport/internal/approval"
)

func TestApprovalShowsExpiry(t *testing.T) {
	for expected, remaining := range map[string]time.Duration{"in 20h": 20*time.Hour + 30*time.Minute, "20h ago": -20*time.Hour - 30*time.Minute} {
		t.Run(expected, func(t *testing.T) {
			var out strings.Builder
			NewDetailPrinter(&out).PrintApproval(&approval.View{Summary: approval.Summary{ExpiresAt: time.Now().Add(remaining)}}, false)
			if !strings.Contains(out.String(), expected) {
				t.Errorf("the output lacks %q:\n%s", expected, out.String())
			}
		})
	}
}
