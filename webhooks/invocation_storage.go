package webhooks

import (
	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/authz"
	"sallyport.dev/sallyport/internal/authz/store"
)

const (
	// DefaultMaxInvocationBytes is a quarter of etcd's default quota.
	DefaultMaxInvocationBytes = 512 << 20
	// fairShareDivisor limits a workspace to 1/16 of the free bytes once half of the total limit is in use.
	fairShareDivisor = 16
)

// storageUsage is in bytes, as store.ComputeStorageCharge counts them.
type storageUsage struct{ workspace, total, limit int64 }

// checkStorage denies a new invocation of storedSize bytes that would exceed its workspace's quota. Up to half of
// usage.limit there is no quota. Above it, a workspace may use at most 1/fairShareDivisor of the free bytes, so the
// workspaces that store the most are denied first, and most of the free bytes remain for the others.
func checkStorage(workspace string, storedSize int, usage storageUsage) error {
	charge, share := store.ComputeStorageCharge(storedSize, ""), max(0, usage.limit-usage.total)/fairShareDivisor
	if usage.total+charge <= usage.limit/2 || usage.workspace+charge <= share {
		return nil
	}
	return authz.Errorf(v1alpha1.ReasonLimitExceeded,
		"ToolInvocations use %d MiB of the installation's %d MiB, so workspace %s is limited to %d KiB; it uses %d KiB, and this call needs %d KiB. "+
			"Wait until older ones are garbage-collected, delete finished ones that were created from manifests, "+
			"or raise the chart's invocations.maxStoredBytes",
		usage.total>>20, usage.limit>>20, workspace, share>>10, usage.workspace>>10, charge>>10)
}
