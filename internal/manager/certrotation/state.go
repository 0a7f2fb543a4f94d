package certrotation

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"sallyport.dev/sallyport/internal/protocol"
)

const (
	servingCAName = "Sallyport serving CA"
	egressCAName  = "Sallyport egress CA"

	// plannedOverlap is the overlap of a scheduled rotation. Many agents read their CA file only at startup, so it is
	// longer than they usually run.
	plannedOverlap = 90 * 24 * time.Hour
)

// state is the content of ManagerSecret, where it is stored as JSON.
type state struct {
	// Serving is the CA that signs Webhook and Gateway.
	Serving rotation `json:"serving"`
	// Egress is the CA with which the gateway signs certificates for proxied hosts. The gateway has its key, so it is
	// separate from Serving.
	Egress  rotation    `json:"egress"`
	Webhook certificate `json:"webhook"`
	Gateway certificate `json:"gateway"`
	// Issued is the externally issued certificate that the webhooks serve instead of Webhook, if there is one.
	Issued   issuedRotation `json:"issued,omitzero"`
	AuditKey []byte         `json:"auditKey"`
}

// reconcileCertificates renews both CAs as of now, and generates any missing or outdated serving certificate and a
// missing audit key. namespace is the operator's.
func (s *state) reconcileCertificates(namespace string, now time.Time) error {
	if len(s.AuditKey) == 0 {
		s.AuditKey = []byte(rand.Text() + rand.Text())
	}
	if err := errors.Join(renewCA(&s.Serving, servingCAName, now), renewCA(&s.Egress, egressCAName, now)); err != nil {
		return err
	}
	signer, err := s.Serving.Current.parseKeyPair()
	if err != nil {
		return fmt.Errorf("failed to load the %s: %w", servingCAName, err)
	}
	if s.Webhook, err = ensureServingCertificate(s.Webhook, signer, protocol.WebhookService, namespace); err != nil {
		return err
	}
	s.Gateway, err = ensureServingCertificate(s.Gateway, signer, protocol.GatewayService, namespace)
	return err
}

// startCARotation starts a rotation of both CAs with the given overlap.
func (s *state) startCARotation(overlap time.Duration, now time.Time) error {
	return errors.Join(rotateToNewCA(&s.Serving, servingCAName, overlap, now), rotateToNewCA(&s.Egress, egressCAName, overlap, now))
}

// listRotations returns the rotations of s by the name that logs use for each.
func (s *state) listRotations() map[string]*rotation {
	return map[string]*rotation{"serving CA": &s.Serving, "egress CA": &s.Egress, "issued webhook certificate": &s.Issued.rotation}
}

// buildWebhookBundle returns the caBundle of the webhook configurations. Sallyport's own CAs come last, so that the
// last CA is always one that the manager renews.
func (s *state) buildWebhookBundle() string {
	return s.Issued.rotation.buildBundle() + s.Serving.buildBundle()
}

func (s *state) selectWebhookCertificate() certificate {
	return cmp.Or(s.Issued.rotation.Current, s.Webhook)
}

func (s *state) buildGatewaySecretData() map[string][]byte {
	return map[string][]byte{
		corev1.TLSCertKey:              []byte(s.Gateway.Cert),
		corev1.TLSPrivateKeyKey:        []byte(s.Gateway.Key),
		protocol.SecretKeyEgressCACert: []byte(s.Egress.Current.Cert),
		protocol.SecretKeyEgressCAKey:  []byte(s.Egress.Current.Key),
		protocol.SecretKeyAuditKey:     s.AuditKey,
	}
}

// renewCA advances the rotation of a CA, and starts one when half of the CA's lifetime has passed. A CA that is
// missing or about to expire cannot wait for an overlap, so it is replaced immediately.
func renewCA(ca *rotation, name string, now time.Time) (err error) {
	ca.advanceIfDue(now)
	if ca.hasNext() && ca.Current.getRemainingLifetime(now) <= clockSkew {
		ca.promoteNext()
	}
	switch remaining := ca.Current.getRemainingLifetime(now); {
	case remaining <= clockSkew:
		*ca = rotation{}
		ca.Current, err = newCA(name, now)
	case remaining < caLifetime/2 && !ca.isInProgress():
		err = rotateToNewCA(ca, name, plannedOverlap, now)
	}
	return err
}

func rotateToNewCA(ca *rotation, name string, overlap time.Duration, now time.Time) error {
	next, err := newCA(name, now)
	if err != nil {
		return err
	}
	ca.startRotation(next, overlap)
	return nil
}
