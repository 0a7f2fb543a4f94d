package isolationcheck

import (
	"context"
	"fmt"

	"sallyport.dev/sallyport/internal/protocol/reachability"
)

// CheckTCP checks that the live server at address, which name describes, accepts no connection.
func CheckTCP(ctx context.Context, name, address string) error {
	return classifyAttempt(reachability.ConnectTCP(ctx, address), fmt.Sprintf("connect to %s at %s", name, address))
}

// CheckDNS checks that the live name server at address sends no reply over UDP.
func CheckDNS(ctx context.Context, address string) error {
	return classifyAttempt(reachability.QueryDNS(ctx, address), "query DNS at "+address)
}

// classifyAttempt converts the error of an attempt to use route into the result of a check.
func classifyAttempt(err error, route string) error {
	switch {
	case err == nil:
		return &OpenRouteError{route}
	case isBlocked(err):
		return nil
	}
	return fmt.Errorf("failed to check whether the pod can %s: %w", route, err)
}
