// Package certwatch loads the gateway's serving certificate, egress CA and audit key from the Secret that the
// manager writes, and reloads them when the manager rotates them.
package certwatch

import (
	"context"
	"crypto/tls"
	"fmt"
	"sync/atomic"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"sallyport.dev/sallyport/internal/protocol"
)

// Watcher holds the latest valid content of the gateway's Secret. It keeps that content if the Secret is deleted
// or becomes invalid.
type Watcher struct {
	current atomic.Pointer[keyMaterial]
	// loaded is closed when current is first set.
	loaded chan struct{}
}

// keyMaterial is one version of the Secret, parsed.
type keyMaterial struct {
	serving, egressCA *tls.Certificate
	auditKey          []byte
}

// Start watches the gateway's Secret in namespace until ctx is done. It blocks until the first valid version is
// loaded. The Secret is watched rather than mounted, because a mounted Secret lags by up to a minute.
func Start(ctx context.Context, config *rest.Config, namespace string) (*Watcher, error) {
	client, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("failed to create a client for Secret %s/%s: %w", namespace, protocol.GatewaySecret, err)
	}
	w := &Watcher{loaded: make(chan struct{})}
	onChange := func(object any) { w.loadSecret(ctx, object.(*corev1.Secret)) }
	// The field selector lets RBAC grant access to this Secret alone.
	byName := fields.OneTermEqualSelector("metadata.name", protocol.GatewaySecret)
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client.RESTClient(), "secrets", namespace, byName),
		ObjectType:    &corev1.Secret{},
		Handler:       cache.ResourceEventHandlerFuncs{AddFunc: onChange, UpdateFunc: func(_, object any) { onChange(object) }},
	})
	go informer.RunWithContext(ctx)

	select {
	case <-w.loaded:
		return w, nil
	case <-ctx.Done():
		return nil, fmt.Errorf("failed to wait for the manager to write Secret %s/%s: %w", namespace, protocol.GatewaySecret, ctx.Err())
	}
}

// GetCertificate returns the gateway's current serving certificate. It implements tls.Config.GetCertificate.
func (w *Watcher) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return w.current.Load().serving, nil
}

// EgressCA returns the CA that currently signs certificates for proxied hosts. Its Leaf is set.
func (w *Watcher) EgressCA() *tls.Certificate { return w.current.Load().egressCA }

// AuditKey returns the key of the audit log's digests, which all replicas share.
func (w *Watcher) AuditKey() []byte { return w.current.Load().auditKey }

// loadSecret replaces the current key material with the content of secret, if that is valid.
func (w *Watcher) loadSecret(ctx context.Context, secret *corev1.Secret) {
	log := logr.FromContextOrDiscard(ctx).WithValues("secret", secret.Name)
	material, err := parseKeyMaterial(secret.Data)
	if err != nil {
		log.Error(err, "Ignoring an invalid Secret")
		return
	}
	log.Info("Loaded the certificates", "issuer", material.serving.Leaf.Issuer.CommonName, "notAfter", material.serving.Leaf.NotAfter)
	if w.current.Swap(material) == nil {
		close(w.loaded)
	}
}

func parseKeyMaterial(data map[string][]byte) (*keyMaterial, error) {
	serving, err := tls.X509KeyPair(data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey])
	if err != nil {
		return nil, fmt.Errorf("failed to parse the serving certificate: %w", err)
	}
	egressCA, err := tls.X509KeyPair(data[protocol.SecretKeyEgressCACert], data[protocol.SecretKeyEgressCAKey])
	if err != nil {
		return nil, fmt.Errorf("failed to parse the egress CA: %w", err)
	}
	auditKey := data[protocol.SecretKeyAuditKey]
	if len(auditKey) == 0 {
		return nil, fmt.Errorf("key %q is missing or empty", protocol.SecretKeyAuditKey)
	}
	return &keyMaterial{serving: &serving, egressCA: &egressCA, auditKey: auditKey}, nil
}
