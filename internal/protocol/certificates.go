package protocol

// Names of the objects through which the manager distributes certificates. The chart uses the same names.
const (
	// GatewayService is the gateway's Service, in the operator's namespace.
	GatewayService = "sallyport-gateway"
	// WebhookService is the Service of the manager's admission webhooks, in the operator's namespace.
	WebhookService = "sallyport-webhook"
	// WebhookConfiguration is the name of both the mutating and the validating webhook configuration.
	WebhookConfiguration = "sallyport"
	// GatewaySecret is the Secret that the manager writes and the gateway watches, in the operator's namespace.
	GatewaySecret = "sallyport-gateway"
)

// Data keys of GatewaySecret, in addition to tls.crt and tls.key, which hold the gateway's serving certificate.
const (
	// SecretKeyEgressCACert holds the CA with which the egress proxy signs certificates for proxied hosts.
	SecretKeyEgressCACert = "egress-ca.crt"
	// SecretKeyEgressCAKey holds the private key of that CA.
	SecretKeyEgressCAKey = "egress-ca.key"
	// SecretKeyAuditKey holds the key of the audit log's digests.
	SecretKeyAuditKey = "audit.key"
)
