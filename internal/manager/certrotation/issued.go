package certrotation

import (
	"crypto/x509"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sallyport.dev/sallyport/internal/protocol"
)

const (
	// issuedOverlap can be short because only API servers need the new CA, and they watch the webhook configurations.
	issuedOverlap = time.Minute
	// issuedMinLifetime is the remaining lifetime that an issued certificate needs, so that none expires between two syncs.
	issuedMinLifetime = checkInterval + issuedOverlap

	// caCertKey is the key of IssuedSecret that holds the issuer's CA.
	caCertKey = "ca.crt"
)

// issuedRotation makes the webhooks' certificate follow IssuedSecret. It is used instead of cert-manager's CA injector,
// which swaps the certificate and the CA simultaneously, so that requests fail until every party has caught up.
// rotation.Current is empty while the webhooks serve Sallyport's own certificate.
type issuedRotation struct {
	rotation rotation
}

// storedIssuedRotation is the JSON form of issuedRotation. It differs from rotation only in its tags.
type storedIssuedRotation struct {
	Current   certificate     `json:"served,omitzero"`
	Next      certificate     `json:"next,omitzero"`
	Previous  string          `json:"previous,omitzero"`
	Overlap   metav1.Duration `json:"-"`
	Published time.Time       `json:"published,omitzero"`
}

func (i issuedRotation) MarshalJSON() ([]byte, error) {
	return json.Marshal(storedIssuedRotation(i.rotation))
}

func (i *issuedRotation) UnmarshalJSON(data []byte) error {
	stored := storedIssuedRotation{Overlap: metav1.Duration{Duration: issuedOverlap}}
	err := json.Unmarshal(data, &stored)
	i.rotation = rotation(stored)
	return err
}

// advanceTowards takes one step towards serving desired, or Sallyport's own certificate if desired is empty.
func (i *issuedRotation) advanceTowards(desired certificate, namespace string, now time.Time) {
	r, none := &i.rotation, certificate{}
	switch {
	case r.Current != none && (desired == none || verifyIssuedCertificate(r.Current, namespace, now) != nil):
		// Sallyport's own certificate is always trusted, so the webhooks can fall back to it without an overlap.
		r.Next = none
		r.promoteNext()
		r.startRotation(desired, issuedOverlap)
	case desired != r.Current && desired != r.Next:
		r.startRotation(desired, issuedOverlap)
	case desired == r.Current && r.isDue(now):
		r.Next = none // Any Next was withdrawn from the Secret before it was served.
		r.advanceIfDue(now)
	default:
		r.advanceIfDue(now)
	}
}

// readIssuedCertificate returns the certificate in secret, which is empty if secret has no data. If an API server
// would reject the certificate, it returns an empty one and an error.
func readIssuedCertificate(secret *corev1.Secret, now time.Time) (certificate, error) {
	issued := certificate{Cert: string(secret.Data[corev1.TLSCertKey]), Key: string(secret.Data[corev1.TLSPrivateKeyKey]), CA: string(secret.Data[caCertKey])}
	if issued == (certificate{}) {
		return issued, nil
	}
	if err := verifyIssuedCertificate(issued, secret.Namespace, now); err != nil {
		return certificate{}, err
	}
	issued.CA = strings.TrimSpace(issued.CA) + "\n"
	return issued, nil
}

// verifyIssuedCertificate verifies issued against its CA, for the webhook Service in namespace, at issuedMinLifetime after now.
func verifyIssuedCertificate(issued certificate, namespace string, now time.Time) error {
	parsed, err := issued.parseKeyPair()
	if err != nil {
		return err
	}
	options := x509.VerifyOptions{
		DNSName: protocol.WebhookService + "." + namespace + ".svc", CurrentTime: now.Add(issuedMinLifetime),
		Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(),
	}
	if !options.Roots.AppendCertsFromPEM([]byte(issued.CA)) {
		return fmt.Errorf("the Secret has no %s; use an issuer that writes one", caCertKey)
	}
	options.Intermediates.AppendCertsFromPEM([]byte(issued.Cert))
	_, err = parsed.Leaf.Verify(options)
	return err
}
