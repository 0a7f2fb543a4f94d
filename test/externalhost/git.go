package externalhost

import (
	"bytes"
	"io"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
)

// GitHost serves repositories with git's own http-backend, and accepts every push.
type GitHost struct {
	root      string
	backend   http.Handler
	pushCount atomic.Int32
}

// NewGitHost creates each of repositories, such as acme/parser, with two commits on main.
func NewGitHost(t testing.TB, repositories ...string) *GitHost {
	t.Helper()
	program, err := exec.LookPath("git")
	if err != nil {
		t.Fatal(err)
	}
	host := &GitHost{root: t.TempDir()}
	host.backend = &cgi.Handler{Path: program, Args: []string{"http-backend"}, Stderr: io.Discard,
		Env: append(BuildGitEnvironment(), "GIT_PROJECT_ROOT="+host.root, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=agent")}
	for _, name := range repositories {
		if err := os.MkdirAll(host.getRepositoryDir(name), 0o755); err != nil {
			t.Fatal(err)
		}
		host.RunGit(t, name, "init", "--bare", "--initial-branch=main")
		host.RunGit(t, name, "config", "receive.advertisePushOptions", "true")
		tree := host.RunGit(t, name, "mktree")
		first := host.RunGit(t, name, "commit-tree", "-m", "Start", tree)
		host.RunGit(t, name, "update-ref", "refs/heads/main", host.RunGit(t, name, "commit-tree", "-m", "Continue", "-p", first, tree))
	}
	return host
}

// BuildGitEnvironment returns environment variables that set git's author and disable the machine's git configuration.
func BuildGitEnvironment() []string {
	return []string{
		"GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1", "GIT_TERMINAL_PROMPT=0",
		"GIT_AUTHOR_NAME=agent", "GIT_AUTHOR_EMAIL=agent@example.com", "GIT_COMMITTER_NAME=agent", "GIT_COMMITTER_EMAIL=agent@example.com",
	}
}

func (h *GitHost) getRepositoryDir(repository string) string {
	return filepath.Join(h.root, repository+".git")
}

// RunGit runs git with args in repository, and returns its trimmed output.
func (h *GitHost) RunGit(t testing.TB, repository string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "git", args...)
	cmd.Dir, cmd.Env = h.getRepositoryDir(repository), BuildGitEnvironment()
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("git %v: %v: %s", args, err, output)
	}
	return strings.TrimSpace(string(output))
}

// PushCount returns the number of git-receive-pack requests that have arrived.
func (h *GitHost) PushCount() int { return int(h.pushCount.Load()) }

func (h *GitHost) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.HasSuffix(r.URL.Path, "/git-receive-pack") {
		h.pushCount.Add(1)
	}
	// CGI needs the length of a body before it starts.
	body, err := io.ReadAll(r.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	h.backend.ServeHTTP(w, r)
}
