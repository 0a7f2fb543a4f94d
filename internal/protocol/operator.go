package protocol

// BuildOperatorLabels returns the labels that the chart gives component, such as "manager" or "gateway".
func BuildOperatorLabels(component string) map[string]string {
	return map[string]string{"app.kubernetes.io/name": "sallyport", "app.kubernetes.io/component": component}
}

// GatewaySecretsRole is the name of the Role and RoleBinding that let the gateway read a namespace's credentials.
const GatewaySecretsRole = "sallyport-gateway-secrets"
