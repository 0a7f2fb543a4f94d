package egress

import (
	"io"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/authz"
	"sallyport.dev/sallyport/internal/authz/decision"
)

// checkBodyForMethodOverride scans body for a method override, if the decision requires that. It
// returns a denial for the bytes that are already buffered. The remainder is scanned as it streams: a match aborts the
// exchange before the override is forwarded, so the upstream gets an incomplete request without it.
func (x *exchange) checkBodyForMethodOverride(body *requestBody) *authz.Error {
	if x.result.Decision != v1alpha1.Allow {
		return nil
	}
	scanner, err := x.result.NewMethodOverrideScanner(x.request)
	if scanner != nil {
		err = scanner.ScanChunk(body.buffered)
	}
	if err != nil {
		return x.denyRequest(x.newBodyDenial(err))
	}
	if scanner == nil {
		return nil
	}
	unscanned := body.unread
	body.unread = readerFunc(func(p []byte) (int, error) {
		n, err := unscanned.Read(p)
		if scanErr := scanner.ScanChunk(p[:n]); scanErr != nil {
			x.abort(newDenialError(x.newBodyDenial(scanErr)))
			unscanned = errorReader{io.ErrUnexpectedEOF}
			return 0, io.ErrUnexpectedEOF
		}
		return n, err
	})
	return nil
}

func (x *exchange) newBodyDenial(cause error) decision.Result {
	return decision.NewDenial(v1alpha1.ReasonEgressNotAllowed,
		"%s denies a method override in the body: %v. The check is skipped only if the rule lists all seven methods and no AgentPolicy applies",
		x.result.Egress.Rule, cause)
}
