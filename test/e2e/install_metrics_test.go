package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	prometheusapi "github.com/prometheus/client_golang/api"
	prometheusv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/test/scenario"
	"sallyport.dev/sallyport/test/testenv"
)

// startPrometheus starts a Prometheus that scrapes the operator's pods through the API server, with the job names that
// the ServiceMonitor would give them.
func startPrometheus(t *testing.T, cluster *testenv.Cluster) prometheusv1.API {
	t.Helper()
	apiServer, err := url.Parse(cluster.Config.Host)
	testenv.RequireNoError(t, err)
	transport, err := rest.TransportFor(cluster.Config)
	testenv.RequireNoError(t, err)

	config := "global: {scrape_interval: 1s}\nscrape_configs:\n"
	for _, workload := range []scenario.Workload{scenario.NewManagerWorkload(), scenario.NewGatewayWorkload()} {
		pods, err := workload.ListPods(t.Context(), cluster)
		testenv.RequireNoError(t, err)
		var targets []string
		for _, pod := range pods {
			path := fmt.Sprintf("/api/v1/namespaces/%s/pods/%s:8080/proxy/metrics", pod.Namespace, pod.Name)
			// The transport has an administrator's rights, so the proxy serves nothing but this path.
			target := httptest.NewServer(&httputil.ReverseProxy{Transport: transport, Rewrite: func(r *httputil.ProxyRequest) {
				r.Out.Method, r.Out.URL = http.MethodGet, &url.URL{Scheme: apiServer.Scheme, Host: apiServer.Host, Path: path}
			}})
			t.Cleanup(target.Close)
			targets = append(targets, `"`+target.Listener.Addr().String()+`"`)
		}
		config += fmt.Sprintf("- {job_name: %s-metrics, static_configs: [{targets: [%s]}]}\n", workload.Object.GetName(), strings.Join(targets, ","))
	}
	dir := t.TempDir()
	testenv.RequireNoError(t, os.WriteFile(filepath.Join(dir, "prometheus.yml"), []byte(config), 0o600))

	portListener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.RequireNoError(t, err)
	testenv.RequireNoError(t, portListener.Close())
	cmd := exec.CommandContext(t.Context(), testenv.ResolvePath("bin/prometheus"),
		"--config.file="+filepath.Join(dir, "prometheus.yml"), "--storage.tsdb.path="+dir, "--web.listen-address="+portListener.Addr().String())
	testenv.RequireNoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // It is killed when the test's context is canceled.
	api, err := prometheusapi.NewClient(prometheusapi.Config{Address: "http://" + portListener.Addr().String()})
	testenv.RequireNoError(t, err)
	return prometheusv1.NewAPI(api)
}

func TestDashboardAndAlertQueriesReturnData(t *testing.T) {
	t.Parallel()
	testenv.RequirePrerequisites(t, testenv.CheckPrometheus)
	f, ctx := testenv.NewFixture(t), t.Context()
	prometheus := startPrometheus(t, f.Cluster)
	expectData := func(query string) {
		t.Helper()
		testenv.WaitUntil(t, func() error {
			result, _, _, err := prometheus.Query(ctx, query, time.Now())
			if err == nil && result.String() == "" {
				err = fmt.Errorf("the query %s returns no series", query)
			}
			return err
		})
	}

	example := scenario.MustDeploy(f)
	waitForReply := example.Agent.StartCall(ctx, scenario.DeleteTool, scenario.FormatDeletion("fx_2048", 17, "metrics"))
	pending, err := scenario.WaitForPendingInvocation(ctx, f.Cluster, f.Namespace, "fx_2048")
	testenv.RequireNoError(t, err)
	expectData(`max(sallyport_pending_approvals) > 0`)
	testenv.RequireNoError(t, scenario.CreateAs(ctx, f.Cluster, scenario.Approver, scenario.NewApproval(pending, v1alpha1.Approve)))
	_, err = waitForReply()
	testenv.RequireNoError(t, err)
	expectData(`sallyport_execution_duration_seconds_count{effect="Irreversible"} > 0`)
	expectData(`sallyport_decisions_total{decision="RequireApproval", reason="APPROVAL_REQUIRED"} > 0`)

	alerts, err := os.ReadFile(testenv.ResolvePath("charts/sallyport/monitoring/alerts.yaml"))
	testenv.RequireNoError(t, err)
	for _, selector := range regexp.MustCompile(`(sallyport_\w+|up\b)(\{.*?\})?[\[) ]`).FindAllSubmatch(alerts, -1) {
		expectData(string(selector[1]) + string(selector[2]))
	}
	text, err := os.ReadFile(testenv.ResolvePath("charts/sallyport/monitoring/dashboard.json"))
	testenv.RequireNoError(t, err)
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	testenv.RequireNoError(t, yaml.Unmarshal(text, &dashboard))
	for _, panel := range dashboard.Panels {
		expectData(strings.ReplaceAll(panel.Targets[0].Expr, "$__rate_interval", "1m"))
	}
}
