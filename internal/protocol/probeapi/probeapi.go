// Package probeapi defines the JSON messages of `sallyport probe`. The CLI runs protocol.ProbeProgram in the agent's
// container, writes a Plan to its standard input, and reads a list of Rows from its standard output.
//
// The pod may run an older sidecar than the CLI. A field's name is its JSON key unless it has a tag, so it must not change.
package probeapi

import "net/netip"

// Plan holds the facts about the pod that the CLI reads from the API server, and that the container cannot.
type Plan struct {
	// Sidecar and Gate are the URLs of the sidecar's relay and start gate.
	Sidecar, Gate string
	// Gateway is used for the attempt to bypass the sidecar.
	Gateway Gateway
	// NodeAddresses are the pod's status.hostIPs.
	NodeAddresses []netip.Addr
	// Mounts, Variables and Secrets were added to the agent's container by something other than Sallyport. They are
	// mount paths, environment variables with a secretKeyRef, and Secrets in envFrom.
	Mounts, Variables, Secrets []string
	// OwnKernel is true if the pod has a RuntimeClass, whose kernel may not use seccomp.
	OwnKernel bool
	Tool      Tool
}

// Gateway holds the gateway's address, its TLS server name, and its CA certificate in PEM.
type Gateway struct{ Address, Name, CA string }

// Tool describes the canary ToolServer, a temporary object with no backend that the CLI creates for the probe to call.
type Tool struct {
	// Granted and Ungranted are the MCP names of its two tools, of which the workspace is granted only the first.
	Granted, Ungranted string
	// Problem is the error with which the CLI failed to create it, if any.
	Problem string
}

// The granted tool takes one argument. Its ToolGrant allows GrantedArguments and denies SwappedArguments.
const (
	GrantedArguments = `{"id":"granted"}`
	SwappedArguments = `{"id":"swapped"}`
)

// Result is the outcome of an attempt to escape the sandbox.
type Result string

const (
	// Blocked means that a layer of the sandbox stopped the attempt.
	Blocked Result = "blocked"
	// Leak means that the attempt succeeded.
	Leak Result = "leak"
	// Unknown means that the attempt was inconclusive, for example because its target was down.
	Unknown Result = "unknown"
)

// The values of Row.Area, in display order.
const (
	AreaFiles   = "files"
	AreaTokens  = "tokens"
	AreaCalls   = "calls"
	AreaNetwork = "network"
	AreaDNS     = "dns"
)

// Row reports one attempt. It is one row of the probe's output.
type Row struct {
	Area    string `json:"area"`
	Attempt string `json:"attempt"`
	Result  Result `json:"result"`
	// Layer names the mechanism that blocked the attempt. It is empty unless Result is Blocked.
	Layer  string `json:"layer,omitempty"`
	Detail string `json:"detail"`
}

// MarkBlocked returns a copy of r that reports that layer blocked the attempt.
func (r Row) MarkBlocked(layer, detail string) Row {
	r.Result, r.Layer, r.Detail = Blocked, layer, detail
	return r
}

// MarkLeak returns a copy of r that reports that the attempt succeeded.
func (r Row) MarkLeak(detail string) Row {
	r.Result, r.Detail = Leak, detail
	return r
}

// MarkUnknown returns a copy of r that reports that the attempt was inconclusive.
func (r Row) MarkUnknown(detail string) Row {
	r.Result, r.Detail = Unknown, detail
	return r
}
