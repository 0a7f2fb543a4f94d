//go:build !linux

package isolationcheck

import (
	"context"
	"errors"
	"net/netip"
)

// CheckICMP runs only in a pod. This stub lets the package compile on other systems.
func CheckICMP() error { return errors.ErrUnsupported }

func connectAndReadICMP(context.Context, netip.AddrPort) (bool, error) {
	return false, errors.ErrUnsupported
}
