package sidecar

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/internal/sidecar/isolationcheck"
)

const (
	// A lost packet must not be mistaken for a closed route, so each of several rounds makes several attempts.
	roundCount, attemptCount = 2, 3
	// minReplyWait is the minimum time without a reply after which an attempt counts as dropped.
	minReplyWait = 200 * time.Millisecond
)

// A routeChecker samples the routes out of a pod that has no pod firewall.
type routeChecker struct {
	canaries *canaryClient
	checkTCP func(ctx context.Context, name, address string) error
	checkDNS func(ctx context.Context, address string) error
	// localChecks need no canary.
	localChecks []func(context.Context) error
}

func newRouteChecker(canaries *canaryClient, nodeAddresses []netip.Addr) *routeChecker {
	return &routeChecker{
		canaries: canaries, checkTCP: isolationcheck.CheckTCP, checkDNS: isolationcheck.CheckDNS,
		localChecks: []func(context.Context) error{
			func(ctx context.Context) error { return isolationcheck.CheckNode(ctx, nodeAddresses) },
			isolationcheck.CheckLinkLocal,
			func(context.Context) error { return isolationcheck.CheckICMP() },
			func(context.Context) error { return isolationcheck.CheckInterfaces() },
		},
	}
}

// checkRoutes returns nil if every route is closed in every round.
func (c *routeChecker) checkRoutes(ctx context.Context) error {
	for range roundCount {
		if err := c.checkRound(ctx); err != nil {
			return err
		}
	}
	return nil
}

// checkRound tries every route between two times at which the gateway verifies that the canaries are live.
func (c *routeChecker) checkRound(ctx context.Context) error {
	before, err := c.canaries.fetchLiveCanaries(ctx)
	if err != nil {
		return c.explainGatewayFailure(ctx, err)
	}
	checks := append([]func(context.Context) error{
		func(ctx context.Context) error { return c.checkTCP(ctx, "another pod", before.Gateway.Address) },
		func(ctx context.Context) error { return c.checkTCP(ctx, "the API server", before.API.Address) },
		func(ctx context.Context) error { return c.checkDNS(ctx, before.DNS.Address) },
	}, c.localChecks...)
	attemptCtx, stopAttempts := context.WithCancel(ctx)
	defer stopAttempts()
	result := make(chan error, 1)
	go func() { result <- isolationcheck.RunChecks(attemptCtx, slices.Repeat(checks, attemptCount)...) }()

	if err := sleepContext(ctx, minReplyWait); err != nil {
		return err
	}
	// The attempts span this round trip, so that CPU starvation or a slow network is not mistaken for a filter.
	after, err := c.canaries.fetchLiveCanaries(ctx)
	if err == nil && after != before {
		err = fmt.Errorf("the gateway at %s was replaced during the check", before.Gateway.Address)
	}
	stopAttempts()
	return cmp.Or(<-result, err, ctx.Err())
}

// explainGatewayFailure returns a better cause than err, if the canary port of the gateway's Service is open. A
// canary that accepts a connection needs no verification.
func (c *routeChecker) explainGatewayFailure(ctx context.Context, err error) error {
	service, _ := netip.ParseAddrPort(c.canaries.gateway.config.Load().settings.gatewayAddress)
	ctx, cancel := context.WithTimeout(ctx, minReplyWait)
	defer cancel()
	if result := c.checkTCP(ctx, "another pod", netip.AddrPortFrom(service.Addr(), protocol.CanaryPort).String()); isolationcheck.IsOpenRoute(result) {
		return result
	}
	return err
}
