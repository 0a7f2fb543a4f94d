// Package protocol defines the ports, paths, headers and file names that the sidecar, the gateway, the manager, the
// node agent and the CLI must agree on. A running sandbox keeps its sidecar across an upgrade, so the values must not
// change.
package protocol

import "time"

const (
	// IdleTimeout is how long a sidecar keeps an idle connection to the gateway. A gateway that is shutting down waits
	// longer than this, so that the sidecar closes first.
	IdleTimeout = 5 * time.Second

	// GatewayPort is the gateway's TLS port, and the only destination that a sandbox may reach. It serves the paths
	// of this package, and acts as an HTTP proxy for CONNECT and absolute-form requests.
	GatewayPort = 8443

	// CanaryPort is a gateway port that accepts connections from every pod, and that each sandbox's NetworkPolicy
	// blocks. A sandbox that can connect to it is not isolated yet.
	CanaryPort = 8444

	// GatewayCanaryPath is where a sidecar gets the address of the gateway's CanaryPort. "seal" is a former name of
	// network isolation, which running sidecars still use.
	GatewayCanaryPath = "/seal"

	// MCPPath is the MCP endpoint of both the gateway and the sidecar.
	MCPPath = "/mcp"

	// GatewayAudience is the audience of the token that identifies a pod to the gateway.
	GatewayAudience = "sallyport.dev/gateway"

	// TokenHeader carries the token for GatewayAudience. The Authorization header is left to the agent's own requests.
	TokenHeader = "Sallyport-Token"

	// APITokenHeader carries the pod's token for the API server, with which the gateway creates the pod's
	// ToolInvocations.
	APITokenHeader = "Sallyport-Api-Token"
)
