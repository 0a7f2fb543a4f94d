package cli

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
)

// fakeAPIServer records requests. It responds to a request for the manager's ClusterRoleBinding with bindingStatus,
// and to any other with 404.
type fakeAPIServer struct {
	bindingStatus int

	mutex    sync.Mutex
	requests []*http.Request
}

func (s *fakeAPIServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.requests = append(s.requests, r.Clone(r.Context()))
	w.Header().Set("Content-Type", "application/json")
	switch {
	case path.Base(r.URL.Path) != managerBindingName:
		w.WriteHeader(http.StatusNotFound)
	case s.bindingStatus == http.StatusOK:
		fmt.Fprint(w, `{"subjects": [{"kind": "ServiceAccount", "name": "sallyport-manager", "namespace": "installed"}]}`)
	default:
		w.WriteHeader(s.bindingStatus)
	}
}

// startTLS starts the server, and returns the path of a kubeconfig for it.
func (s *fakeAPIServer) startTLS(t *testing.T) string {
	t.Helper()
	server := httptest.NewTLSServer(s)
	t.Cleanup(server.Close)
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return writeTempFile(t, "kubeconfig", fmt.Sprintf(`
clusters: [{name: fake, cluster: {server: %q, certificate-authority: %q}}]
users: [{name: ada, user: {token: ada-token}}, {name: grace, user: {token: grace-token}}]
contexts:
- {name: first, context: {cluster: fake, user: ada, namespace: one}}
- {name: second, context: {cluster: fake, user: grace}}
current-context: first`, server.URL, writeTempFile(t, "ca.crt", string(certificate))))
}

func (s *fakeAPIServer) getLastRequest(t *testing.T) *http.Request {
	t.Helper()
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if len(s.requests) == 0 {
		t.Fatal("the API server received no request")
	}
	return s.requests[len(s.requests)-1]
}

func TestKubeFlagsSetTheCredentialsOfRequests(t *testing.T) {
	for _, c := range []struct {
		flags, header string
		expected      []string
	}{
		{"--namespace=other", "Authorization", []string{"Bearer ada-token"}},
		{"--context=second", "Authorization", []string{"Bearer grace-token"}},
		{"--user=grace", "Authorization", []string{"Bearer grace-token"}},
		{"--token=other", "Authorization", []string{"Bearer other"}},
		{"--as=vic", "Impersonate-User", []string{"vic"}},
		{"--as=vic --as-group=a,b --as-group=c", "Impersonate-Group", []string{"a,b", "c"}},
	} {
		t.Run(c.flags, func(t *testing.T) {
			server := &fakeAPIServer{}
			runCLI(t, "", append(strings.Fields(c.flags), "pending", "--kubeconfig", server.startTLS(t))...)
			if actual := server.getLastRequest(t).Header.Values(c.header); !slices.Equal(actual, c.expected) {
				t.Errorf("header %s is %q, expected %q", c.header, actual, c.expected)
			}
		})
	}
}

func TestEmptyKubeconfigHasNoDefaultServer(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	a := &app{}
	newRootCommand(a)
	*a.kubeFlags.KubeConfig = writeTempFile(t, "kubeconfig", "")
	if _, err := a.loadCluster(); err == nil || !strings.Contains(err.Error(), "no cluster is configured") {
		t.Errorf("loadCluster returned %v, expected an error that no cluster is configured", err)
	}
}

func TestHelpListsOnlyTheCommonKubeFlags(t *testing.T) {
	runCLI(t, "", "pending", "--help").expectOutput(t, 0, "--kubeconfig", "--context", "-n, --namespace", "--as ", "--as-group").expectNoOutput(t, "--token")
	runCLI(t, "", "--help").expectOutput(t, 0, "sallyport options")
	runCLI(t, "", "options").expectOutput(t, 0, "--kubeconfig", "--token", "--request-timeout").expectNoOutput(t, "--server", "--cache-dir")
}

func TestAuditFindsTheOperatorNamespace(t *testing.T) {
	for name, c := range map[string]struct {
		bindingStatus   int
		flags, expected string
	}{
		"from the binding":  {http.StatusOK, "-n team", "installed"},
		"from the flag":     {http.StatusOK, "--operator-namespace chosen", "chosen"},
		"binding forbidden": {http.StatusForbidden, "-n team", "sallyport-system"},
		"binding missing":   {http.StatusNotFound, "-n team", "sallyport-system"},
	} {
		t.Run(name, func(t *testing.T) {
			server := &fakeAPIServer{bindingStatus: c.bindingStatus}
			runCLI(t, "", append([]string{"audit", "--kubeconfig", server.startTLS(t)}, strings.Fields(c.flags)...)...)
			if actual, expected := server.getLastRequest(t).URL.Path, "/api/v1/namespaces/"+c.expected+"/pods"; actual != expected {
				t.Errorf("the gateway's pods were listed at %s, expected %s", actual, expected)
			}
		})
	}
}

func TestUninstallFindsTheOperatorNamespace(t *testing.T) {
	for name, c := range map[string]struct {
		bindingStatus   int
		flags, expected string
	}{
		"from the binding":            {http.StatusOK, "-n team", "removes the operator from installed;"},
		"binding missing, with -n":    {http.StatusNotFound, "-n team", "removes the operator from team;"},
		"binding missing, without -n": {http.StatusNotFound, "", "removes the operator from sallyport-system;"},
		"binding forbidden":           {http.StatusForbidden, "-n team", "failed to find the operator's namespace"},
	} {
		t.Run(name, func(t *testing.T) {
			kubeconfig := (&fakeAPIServer{bindingStatus: c.bindingStatus}).startTLS(t)
			runCLI(t, "", append([]string{"uninstall", "--kubeconfig", kubeconfig}, strings.Fields(c.flags)...)...).expectOutput(t, 2, c.expected)
		})
	}
}
