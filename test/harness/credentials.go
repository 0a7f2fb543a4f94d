package harness

import (
	"context"
	"fmt"
	"path/filepath"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// newProgramConfig returns the credentials of program, "manager" or "gateway", so that its RBAC applies.
func (h *Harness) newProgramConfig(ctx context.Context, program string) (*rest.Config, error) {
	token, err := h.createToken(ctx, OperatorNamespace, "sallyport-"+program, authenticationv1.TokenRequestSpec{})
	config := rest.AnonymousClientConfig(h.Config)
	config.BearerToken = token
	return config, err
}

func (h *Harness) createToken(ctx context.Context, namespace, account string, spec authenticationv1.TokenRequestSpec) (string, error) {
	spec.ExpirationSeconds = new(int64(24 * 60 * 60))
	issued, err := h.Clientset.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, account, &authenticationv1.TokenRequest{Spec: spec}, metav1.CreateOptions{})
	if err != nil {
		return "", fmt.Errorf("failed to create a token for ServiceAccount %s/%s: %w", namespace, account, err)
	}
	return issued.Status.Token, nil
}

// writeKubeconfig writes the credentials of program to a file, and returns its path.
func (h *Harness) writeKubeconfig(ctx context.Context, program string) (string, error) {
	config, err := h.newProgramConfig(ctx, program)
	if err != nil {
		return "", err
	}
	path := filepath.Join(h.Dir, program+".kubeconfig")
	return path, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"harness": {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"harness": {Token: config.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{"harness": {Cluster: "harness", AuthInfo: "harness"}},
		CurrentContext: "harness",
	}, path)
}
