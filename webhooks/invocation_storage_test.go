package webhooks

import (
	"fmt"
	"testing"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/authz/store"
)

func TestHostileWorkspacesLeaveStorageForAnother(t *testing.T) {
	for _, storedSize := range []int{2 << 10, 700 << 10} {
		t.Run(fmt.Sprint("calls of ", storedSize, " bytes"), func(t *testing.T) {
			usage := storageUsage{limit: DefaultMaxInvocationBytes}
			for hostileCount := 1; hostileCount <= 1000; hostileCount++ {
				// Each call gets the largest result.
				for usage.workspace = 0; checkStorage("hostile", storedSize, usage) == nil; {
					charge := store.ComputeStorageCharge(storedSize, v1alpha1.PhaseRunning)
					usage.workspace, usage.total = usage.workspace+charge, usage.total+charge
				}
				if usage.total > usage.limit || usage.total < usage.limit/2-1<<20 {
					t.Fatalf("%d workspaces hold %d of %d bytes", hostileCount, usage.total, usage.limit)
				}
				usage.workspace = 0
				if err := checkStorage("other", 2<<10, usage); err != nil && hostileCount <= 60 {
					t.Fatalf("after %d hostile workspaces: %v", hostileCount, err)
				}
			}
		})
	}
}
