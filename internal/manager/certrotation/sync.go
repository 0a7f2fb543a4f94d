package certrotation

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"time"

	"github.com/go-logr/logr"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sallyport.dev/sallyport/internal/protocol"
)

// stateKey is the key of ManagerSecret that holds the state.
const stateKey = "state.json"

// publishTargets are the objects that hold copies of parts of the state. A webhook configuration that does not exist is
// an object without webhooks.
type publishTargets struct {
	gateway    *corev1.Secret
	mutating   *admissionv1.MutatingWebhookConfiguration
	validating *admissionv1.ValidatingWebhookConfiguration
}

// syncCertificates advances the state, saves it and publishes it. It returns the time of the next sync.
func (r *Rotator) syncCertificates(ctx context.Context) (next time.Time, err error) {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()

	// Read the targets before the state. If another replica then publishes a newer state, this replica's writes
	// conflict instead of restoring an older one.
	targets, err := r.readTargets(ctx)
	if err != nil {
		return next, err
	}
	secret, err := r.readSecret(ctx, ManagerSecret)
	if err != nil {
		return next, err
	}
	// Deleting ManagerSecret replaces the CAs but keeps the audit key, so that digests in the audit log stay comparable.
	s := &state{AuditKey: targets.gateway.Data[protocol.SecretKeyAuditKey]}
	if stored := secret.Data[stateKey]; len(stored) > 0 {
		if err := json.Unmarshal(stored, s); err != nil {
			return next, fmt.Errorf("failed to decode Secret %s/%s; delete it to get new certificates: %w", r.namespace, ManagerSecret, err)
		}
	}
	previous := *s
	if err := s.reconcileCertificates(r.namespace, r.clock.Now()); err != nil {
		return next, err
	}
	if err := r.handleRotateAnnotation(ctx, secret, s); err != nil {
		return next, err
	}
	if err := r.syncIssuedCertificate(ctx, s); err != nil {
		return next, err
	}
	if err := r.saveState(ctx, secret, s); err != nil {
		return next, err
	}
	logRotationChanges(ctx, &previous, s)
	if err := r.publishState(ctx, targets, s); err != nil {
		return next, err
	}
	if err := r.loadState(s); err != nil {
		return next, err
	}
	next = r.clock.Now().Add(checkInterval)
	for _, rotation := range s.listRotations() {
		rotation.markPublished(r.clock.Now())
		if rotation.isInProgress() && rotation.getDueTime().Before(next) {
			next = rotation.getDueTime()
		}
	}
	return next, r.saveState(ctx, secret, s)
}

// logRotationChanges logs each rotation whose certificates differ between previous and current.
func logRotationChanges(ctx context.Context, previous, current *state) {
	previousRotations := previous.listRotations()
	for name, after := range current.listRotations() {
		if before := previousRotations[name]; before.Current != after.Current || before.buildBundle() != after.buildBundle() {
			logr.FromContextOrDiscard(ctx).Info("Certificate rotation advanced", "certificate", name, "phase", after.describePhase())
		}
	}
}

// handleRotateAnnotation starts a rotation if secret has RotateAnnotation. It removes the annotation from secret, so
// that one write both stores the new CAs and clears the request.
func (r *Rotator) handleRotateAnnotation(ctx context.Context, secret *corev1.Secret, s *state) error {
	request, ok := secret.Annotations[RotateAnnotation]
	if !ok {
		return nil
	}
	overlap, err := time.ParseDuration(request)
	if err != nil || overlap <= 0 {
		logr.FromContextOrDiscard(ctx).Error(err, "Ignoring the rotation request: the annotation must be a positive duration, such as 10m", RotateAnnotation, request)
		return nil
	}
	delete(secret.Annotations, RotateAnnotation)
	return s.startCARotation(overlap, r.clock.Now())
}

// syncIssuedCertificate advances s.Issued towards the content of IssuedSecret.
func (r *Rotator) syncIssuedCertificate(ctx context.Context, s *state) error {
	secret, err := r.readSecret(ctx, IssuedSecret)
	if err != nil {
		return err
	}
	issued, err := readIssuedCertificate(secret, r.clock.Now())
	if err != nil {
		logr.FromContextOrDiscard(ctx).Error(err, "Serving Sallyport's own certificate, because the issued one is invalid", "secret", IssuedSecret)
	}
	s.Issued.advanceTowards(issued, r.namespace, r.clock.Now())
	return nil
}

func (r *Rotator) readTargets(ctx context.Context) (targets publishTargets, err error) {
	admission := r.client.AdmissionregistrationV1()
	targets.mutating, err = admission.MutatingWebhookConfigurations().Get(ctx, protocol.WebhookConfiguration, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return targets, fmt.Errorf("failed to get MutatingWebhookConfiguration %q: %w", protocol.WebhookConfiguration, err)
	}
	targets.validating, err = admission.ValidatingWebhookConfigurations().Get(ctx, protocol.WebhookConfiguration, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return targets, fmt.Errorf("failed to get ValidatingWebhookConfiguration %q: %w", protocol.WebhookConfiguration, err)
	}
	targets.gateway, err = r.readSecret(ctx, protocol.GatewaySecret)
	return targets, err
}

// publishState writes the CA bundle to the webhook configurations, and the gateway's certificates to its Secret.
func (r *Rotator) publishState(ctx context.Context, targets publishTargets, s *state) error {
	admission, bundle := r.client.AdmissionregistrationV1(), []byte(s.buildWebhookBundle())
	if injectCABundle(targets.mutating.Webhooks, bundle, func(w *admissionv1.MutatingWebhook) *[]byte { return &w.ClientConfig.CABundle }) {
		if _, err := admission.MutatingWebhookConfigurations().Update(ctx, targets.mutating, metav1.UpdateOptions{}); err != nil {
			return fmt.Errorf("failed to update MutatingWebhookConfiguration %q: %w", protocol.WebhookConfiguration, err)
		}
	}
	if injectCABundle(targets.validating.Webhooks, bundle, func(w *admissionv1.ValidatingWebhook) *[]byte { return &w.ClientConfig.CABundle }) {
		if _, err := admission.ValidatingWebhookConfigurations().Update(ctx, targets.validating, metav1.UpdateOptions{}); err != nil {
			return fmt.Errorf("failed to update ValidatingWebhookConfiguration %q: %w", protocol.WebhookConfiguration, err)
		}
	}
	return r.writeSecret(ctx, targets.gateway, s.buildGatewaySecretData())
}

// injectCABundle sets the field of each of webhooks to bundle, and reports whether any changed.
func injectCABundle[W any](webhooks []W, bundle []byte, field func(*W) *[]byte) (changed bool) {
	for i := range webhooks {
		if current := field(&webhooks[i]); !bytes.Equal(*current, bundle) {
			*current, changed = bundle, true
		}
	}
	return changed
}

func (r *Rotator) saveState(ctx context.Context, secret *corev1.Secret, s *state) error {
	encoded, err := json.Marshal(s)
	if err != nil {
		return fmt.Errorf("failed to encode Secret %q: %w", secret.Name, err)
	}
	return r.writeSecret(ctx, secret, map[string][]byte{stateKey: encoded})
}

// readSecret returns the named Secret. If it does not exist, it returns a new one that writeSecret will create.
func (r *Rotator) readSecret(ctx context.Context, name string) (*corev1.Secret, error) {
	secret, err := r.client.CoreV1().Secrets(r.namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		labels := protocol.BuildOperatorLabels("certificates")
		return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: r.namespace, Name: name, Labels: labels}}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("failed to get Secret %s/%s: %w", r.namespace, name, err)
	}
	return secret, nil
}

// writeSecret creates or updates secret with data, unless it already has that data.
func (r *Rotator) writeSecret(ctx context.Context, secret *corev1.Secret, data map[string][]byte) (err error) {
	if maps.EqualFunc(secret.Data, data, bytes.Equal) {
		return nil
	}
	secret.Data = data
	secrets := r.client.CoreV1().Secrets(r.namespace)
	var written *corev1.Secret
	if secret.ResourceVersion == "" {
		written, err = secrets.Create(ctx, secret, metav1.CreateOptions{})
	} else {
		written, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("failed to write Secret %s/%s: %w", r.namespace, secret.Name, err)
	}
	*secret = *written
	return nil
}
