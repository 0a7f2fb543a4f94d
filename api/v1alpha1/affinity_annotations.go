package v1alpha1

// Annotations that the gateway writes on an AgentWorkspace. No decision depends on them.
const (
	// GatewayReplicaAnnotation names the gateway replica that owns the workspace for as long as that replica is healthy.
	GatewayReplicaAnnotation = "sallyport.dev/gateway-replica"
	// SessionsAnnotation lists the ToolServers that have opened an MCP session for the workspace, as
	// comma-separated NAMESPACE/NAME. A new session with one of them replaces an earlier one.
	SessionsAnnotation = "sallyport.dev/sessions"
)
