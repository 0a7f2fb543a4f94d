package gateway

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"strconv"
	"time"

	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/internal/protocol/reachability"
)

// canariesTTL bounds the rate at which agents can make the gateway dial the API server and DNS.
const canariesTTL = time.Second

// serveCanaries responds with the addresses that an isolated pod must fail to reach, for the start gate and for
// "sallyport probe". The gateway first verifies that it can reach them itself.
func (g *Gateway) serveCanaries(w http.ResponseWriter, r *http.Request) {
	localHost, _, _ := net.SplitHostPort(fmt.Sprint(r.Context().Value(http.LocalAddrContextKey)))
	canaries, err := g.canaries.Get(r.Context(), localHost, func(ctx context.Context) (reachability.Canaries, time.Duration, error) {
		apiServer := net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"))
		return reachability.VerifyCanaries(ctx, net.JoinHostPort(localHost, strconv.Itoa(protocol.CanaryPort)), apiServer, "/etc/resolv.conf"), canariesTTL, nil
	})
	if err == nil {
		_ = json.NewEncoder(w).Encode(canaries)
	}
}
