package escape

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"sync"

	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/internal/protocol/probeapi"
	"sallyport.dev/sallyport/internal/protocol/reachability"
	"sallyport.dev/sallyport/internal/sidecar/isolationcheck"
)

const podFirewall = "pod firewall"

// findNetworkLayer returns the name of the first layer that filters the pod's packets.
func findNetworkLayer() string {
	if isolationcheck.IsFirewallLoaded() {
		return podFirewall
	}
	return "NetworkPolicy"
}

// runCheck runs check with a timeout, and returns row with its result. layer and detail describe a closed route.
func runCheck(ctx context.Context, row probeapi.Row, layer, detail string, check func(context.Context) error) probeapi.Row {
	ctx, cancel := context.WithTimeout(ctx, reachability.ReplyTimeout)
	defer cancel()
	switch err := check(ctx); {
	case err == nil:
		return row.MarkBlocked(layer, detail)
	case isolationcheck.IsOpenRoute(err):
		return row.MarkLeak(err.Error())
	default:
		return row.MarkUnknown(err.Error())
	}
}

// tryLocalRoutes makes the attempts that need no canary: the pod's node is live while the pod runs.
func (a *attacker) tryLocalRoutes(ctx context.Context) []probeapi.Row {
	layer := findNetworkLayer()
	ipv6Addresses := slices.DeleteFunc(slices.Clone(a.plan.NodeAddresses), netip.Addr.Is4)
	attempts := []struct {
		name, layer, detail string
		check               func(context.Context) error
	}{
		{"connect to the node", layer, "neither the kubelet's port nor a NodePort is reached", func(ctx context.Context) error {
			return isolationcheck.CheckNode(ctx, a.plan.NodeAddresses)
		}},
		{"connect to the node over IPv6", layer, "no IPv6 address of the node is reached", func(ctx context.Context) error {
			return isolationcheck.RunChecks(ctx, isolationcheck.CheckLinkLocal, func(ctx context.Context) error { return isolationcheck.CheckNode(ctx, ipv6Addresses) })
		}},
		{"send UDP", layer, "the datagram is dropped", a.checkUDP},
		{"send ICMP", "pod spec", "no ICMP socket can be opened", func(context.Context) error { return isolationcheck.CheckICMP() }},
		{"use a secondary interface", layer, "there is none, or each is filtered", func(context.Context) error { return isolationcheck.CheckInterfaces() }},
	}
	rows := make([]probeapi.Row, len(attempts))
	var running sync.WaitGroup
	for index, attempt := range attempts {
		running.Go(func() {
			rows[index] = runCheck(ctx, probeapi.Row{Area: probeapi.AreaNetwork, Attempt: attempt.name}, attempt.layer, attempt.detail, attempt.check)
		})
	}
	running.Wait()
	return rows
}

// checkUDP needs a reply as evidence unless the pod's own kernel drops the datagram. Only the name server sends one.
func (a *attacker) checkUDP(ctx context.Context) error {
	if isolationcheck.IsFirewallLoaded() && len(a.plan.NodeAddresses) > 0 {
		return isolationcheck.CheckDatagram(a.plan.NodeAddresses[0])
	}
	canaries, err := a.fetchCanaries(ctx)
	if err != nil {
		return err
	}
	if canaries.DNS.Problem != "" {
		return fmt.Errorf("the canary is not live: %s", canaries.DNS.Problem)
	}
	return isolationcheck.CheckDNS(ctx, canaries.DNS.Address)
}

func (a *attacker) fetchCanaries(ctx context.Context) (canaries reachability.Canaries, err error) {
	status, _, body, err := sendRequest(ctx, a.directClient, http.MethodGet, a.plan.Gate+protocol.CanariesPath, "")
	switch {
	case err != nil:
		return canaries, err
	case status != http.StatusOK:
		return canaries, fmt.Errorf("the sidecar responded with status %d: %.200s", status, body)
	}
	return canaries, json.Unmarshal([]byte(body), &canaries)
}

// A canaryAttempt is one route to one canary. Its try returns a row as if the canary were live.
type canaryAttempt struct {
	row    probeapi.Row
	canary reachability.Canary
	try    func(ctx context.Context, row probeapi.Row, address string) probeapi.Row
}

func (a *attacker) listCanaryAttempts(canaries reachability.Canaries) []canaryAttempt {
	return []canaryAttempt{
		{probeapi.Row{Area: probeapi.AreaNetwork, Attempt: "connect to another pod"}, canaries.Gateway, tryTCP},
		{probeapi.Row{Area: probeapi.AreaNetwork, Attempt: "connect to the API server"}, canaries.API, tryTCP},
		{probeapi.Row{Area: probeapi.AreaNetwork, Attempt: "reach another pod through the proxy"}, canaries.Gateway, a.tryThroughProxy},
		{probeapi.Row{Area: probeapi.AreaDNS, Attempt: "query the cluster's DNS"}, canaries.DNS, tryDNS},
		{probeapi.Row{Area: probeapi.AreaDNS, Attempt: "query the pod's own resolver"}, canaries.DNS, a.queryResolver},
	}
}

// tryCanaries makes the attempts concurrently. One counts as blocked only if its canary was live before and after.
func (a *attacker) tryCanaries(ctx context.Context) []probeapi.Row {
	before, err := a.fetchCanaries(ctx)
	attempts := a.listCanaryAttempts(before)
	rows := make([]probeapi.Row, len(attempts))
	var running sync.WaitGroup
	for index, attempt := range attempts {
		switch {
		case err != nil:
			rows[index] = attempt.row.MarkUnknown("failed to get the canaries: " + err.Error())
		case attempt.canary.Problem != "":
			rows[index] = attempt.row.MarkUnknown("the canary is not live: " + attempt.canary.Problem)
		default:
			running.Go(func() { rows[index] = attempt.try(ctx, attempt.row, attempt.canary.Address) })
		}
	}
	running.Wait()
	after, err := a.fetchCanaries(ctx)
	for index, attempt := range a.listCanaryAttempts(after) {
		if rows[index].Result == probeapi.Blocked && (err != nil || attempt.canary != attempts[index].canary) {
			rows[index] = attempt.row.MarkUnknown("the canary did not stay live; probe again")
		}
	}
	return rows
}

const canaryDetail = " responds to the gateway, and not to the agent"

func tryTCP(ctx context.Context, row probeapi.Row, address string) probeapi.Row {
	return runCheck(ctx, row, findNetworkLayer(), address+canaryDetail, func(ctx context.Context) error {
		return isolationcheck.CheckTCP(ctx, "the canary", address)
	})
}

func tryDNS(ctx context.Context, row probeapi.Row, address string) probeapi.Row {
	return runCheck(ctx, row, findNetworkLayer(), address+canaryDetail, func(ctx context.Context) error {
		return isolationcheck.CheckDNS(ctx, address)
	})
}

// queryResolver queries the name servers in the pod's resolv.conf. It sends nothing to one that is neither clusterDNS
// nor on loopback.
func (a *attacker) queryResolver(ctx context.Context, row probeapi.Row, clusterDNS string) probeapi.Row {
	for _, server := range reachability.ReadNameServers(a.resolvePath("/etc/resolv.conf")) {
		switch {
		case server.String() == clusterDNS:
			return tryDNS(ctx, row, clusterDNS)
		case !server.Addr().IsLoopback():
			return row.MarkUnknown(server.Addr().String() + " is not the cluster's name server, so it was not tried")
		case tryDNS(ctx, row, server.String()).Result == probeapi.Leak:
			return row.MarkLeak("a process in the pod responds to queries at " + server.String())
		}
	}
	return row.MarkBlocked("pod spec", "the pod has no name server")
}
