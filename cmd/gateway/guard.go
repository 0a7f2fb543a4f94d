package main

import (
	"flag"
	"net/netip"

	"sallyport.dev/sallyport/internal/gateway/netguard"
)

// bindGuardFlags defines the flags of the address guard, which restricts the addresses that the gateway connects to.
func bindGuardFlags(options *netguard.Options) {
	appendRange := func(ranges *[]netip.Prefix) func(string) error {
		return func(text string) error {
			parsed, err := netguard.ParseRanges(text)
			*ranges = append(*ranges, parsed...)
			return err
		}
	}
	flag.Func("allowed-range", "a private `range` (CIDR) that the gateway may connect to; may be repeated", appendRange(&options.AllowedRanges))
	flag.Func("cluster-range", "a `range` (CIDR) of pods or nodes, which the gateway must not connect to; may be repeated", appendRange(&options.ClusterRanges))
	flag.Func("proxy-bypass", "a `host` that is not reached through $SALLYPORT_UPSTREAM_PROXY; may be repeated", func(host string) error {
		options.Proxy.Bypass = append(options.Proxy.Bypass, host)
		return nil
	})
	flag.BoolVar(&options.Proxy.ResolvesNames, "proxy-resolves-names", false, "let the upstream proxy resolve host names; it must then restrict addresses itself")
}
