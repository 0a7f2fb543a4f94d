package egress

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/audit"
	"sallyport.dev/sallyport/test/externalhost"
)

const notFastForward = "is not a fast-forward"

// commitFile commits a file that differs little from its earlier versions, so that a push has a thin pack.
func (c gitClone) commitFile(name, message string) {
	c.Helper()
	var content strings.Builder
	for line := range 500 {
		fmt.Fprintln(&content, "line", line)
	}
	c.requireNoError(os.WriteFile(filepath.Join(c.directory, "work", name), []byte(content.String()+message), 0o644))
	c.mustRunGit("add", name)
	c.mustRunGit("commit", "-m", message)
}

// cloneTwice returns two workspaces. The creator has pushed agent/fix, and the other has it checked out.
func cloneTwice(t *testing.T, otherSpec string) (creator, other gitClone) {
	t.Helper()
	creator = cloneRepository(t, gitRules)
	creator.commitFile("fix", "Start the fix")
	creator.mustRunGit("push", "origin", "HEAD:agent/fix")
	other = cloneFrom(t, creator.host, otherSpec)
	other.mustRunGit("checkout", "agent/fix")
	return creator, other
}

// advanceMain adds a commit to the host's main, with the further parents given, and fetches it.
func (c gitClone) advanceMain(parents ...string) {
	c.Helper()
	args := []string{"commit-tree", "-m", "Advance main", "-p", "main", "main^{tree}"}
	for _, parent := range parents {
		args = append(args, "-p", parent)
	}
	c.host.RunGit(c, "acme/parser", "update-ref", "refs/heads/main", c.host.RunGit(c, "acme/parser", args...))
	c.mustRunGit("fetch")
}

func (c gitClone) countFetches() int {
	requests, _ := c.listUpstreamActivity()
	return len(slices.DeleteFunc(requests, func(request *http.Request) bool { return !strings.HasSuffix(request.URL.Path, "/git-upload-pack") }))
}

func TestPushCannotOverwriteAnotherWorkspacesRef(t *testing.T) {
	for name, c := range map[string]struct {
		prepare  func(gitClone)
		refspecs []string
		expected string
	}{
		"amended commit": {func(c gitClone) { c.mustRunGit("commit", "--amend", "-m", "Replace") }, []string{"HEAD:agent/fix"}, notFastForward},
		"rewind":         {func(gitClone) {}, []string{"HEAD~:agent/fix"}, notFastForward},
		"rebase":         {func(c gitClone) { c.advanceMain(); c.mustRunGit("rebase", "origin/main") }, []string{"HEAD:agent/fix"}, notFastForward},
		"beside a fast-forward of another ref": {func(c gitClone) { c.commitFile("fix", "Continue") },
			[]string{"HEAD:refs/heads/agent/new", "main:agent/fix"}, notFastForward},
		"after a fast-forward": {func(c gitClone) { c.commitFile("fix", "Continue"); c.mustRunGit("push", "origin", "HEAD:agent/fix") },
			[]string{"HEAD~2:agent/fix"}, notFastForward},
		"deletion": {func(gitClone) {}, []string{":agent/fix"}, "the push deletes"},
	} {
		t.Run(name, func(t *testing.T) {
			_, other := cloneTwice(t, gitRules)
			c.prepare(other)
			other.assertGitFails(c.expected, append([]string{"push", "--force", "origin"}, c.refspecs...)...)
		})
	}
}

func TestFastForwardOfAnotherWorkspacesRefIsAdmitted(t *testing.T) {
	mergeIntoMain := func(c gitClone) {
		c.advanceMain("agent/fix")
		c.advanceMain()
		c.mustRunGit("reset", "--hard", "origin/main")
	}
	for name, c := range map[string]struct {
		prepare   func(gitClone)
		needsHost bool
	}{
		"thin pack": {prepare: func(c gitClone) { c.commitFile("fix", "Continue") }},
		"commits stored as deltas": {prepare: func(c gitClone) {
			for i := range 5 {
				c.commitFile("fix", strings.Repeat("A long message that every commit repeats. ", 50)+fmt.Sprint(i))
			}
		}},
		"large pack": {prepare: func(c gitClone) {
			randomData := make([]byte, 3<<20)
			_, _ = rand.Read(randomData)
			c.requireNoError(os.WriteFile(filepath.Join(c.directory, "work", "noise"), randomData, 0o644))
			c.mustRunGit("add", "noise")
			c.mustRunGit("commit", "-m", "Add noise")
		}},
		"merge of main": {prepare: func(c gitClone) { c.advanceMain(); c.mustRunGit("merge", "--no-edit", "origin/main") }},
		"merge as the second parent": {prepare: func(c gitClone) {
			c.mustRunGit("checkout", "main")
			c.mustRunGit("merge", "--no-ff", "--no-edit", "agent/fix")
		}},
		"commits that the host has":             {prepare: mergeIntoMain, needsHost: true},
		"new commit on those that the host has": {prepare: func(c gitClone) { mergeIntoMain(c); c.commitFile("next", "Next") }, needsHost: true},
		"host that supports filters": {needsHost: true, prepare: func(c gitClone) {
			c.host.RunGit(c, "acme/parser", "config", "uploadpack.allowFilter", "true")
			mergeIntoMain(c)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			_, other := cloneTwice(t, gitRules)
			c.prepare(other)
			fetchCount := other.countFetches()
			other.mustRunGit("push", "origin", "HEAD:agent/fix")
			if other.assertPushed("agent/fix"); (other.countFetches() > fetchCount) != c.needsHost {
				t.Errorf("the gateway made %d fetches, and needsHost is %t", other.countFetches()-fetchCount, c.needsHost)
			}
			requests, _ := other.listUpstreamActivity()
			if recordCount := len(other.listAuditRecords(audit.Request)); recordCount != len(requests) ||
				slices.ContainsFunc(requests, func(request *http.Request) bool { return request.Header.Get("X-Api-Key") != apiKey }) {
				t.Errorf("the host got %d requests and %d are recorded, or one lacks the credential", len(requests), recordCount)
			}
		})
	}
}

func TestWorkspaceCanOverwriteAndDeleteItsOwnRef(t *testing.T) {
	creator, other := cloneTwice(t, gitRules)
	creator.watchLagging.Store(true)
	creator.commitFile("fix", "Continue")
	creator.mustRunGit("push", "origin", "HEAD:agent/fix")
	for _, message := range []string{"Reword", "Reword again"} {
		creator.mustRunGit("commit", "--amend", "-m", message)
		creator.mustRunGit("push", "--force", "origin", "HEAD:agent/fix")
		creator.assertPushed("agent/fix")
	}
	creator.mustRunGit("push", "origin", ":agent/fix")

	other.commitFile("fix", "Recreate the branch")
	other.mustRunGit("push", "origin", "HEAD:refs/heads/agent/fix")
	creator.assertGitFails(notFastForward, "push", "--force", "origin", "HEAD:agent/fix")
}

func TestRefOwnershipEndsWhenAnotherClientMovesTheRef(t *testing.T) {
	creator, other := cloneTwice(t, gitRules)
	other.commitFile("fix", "Continue")
	other.mustRunGit("push", "origin", "HEAD:agent/fix")
	creator.assertGitFails(notFastForward, "push", "--force", "origin", "HEAD:agent/fix")
	creator.assertGitFails("the push deletes", "push", "origin", ":agent/fix")
}

func TestRefOwnershipSurvivesAGatewayRestart(t *testing.T) {
	creator, restarted := cloneTwice(t, gitRules)
	restarted.mustRunGit("commit", "--amend", "-m", "Reword")
	restarted.assertGitFails(notFastForward, "push", "--force", "origin", "HEAD:agent/fix")
	// The two workspaces have the same UID, so this makes them one workspace behind a new gateway.
	restarted.patchWorkspace(func(w *v1alpha1.AgentWorkspace) { w.Annotations = creator.getWorkspace().Annotations })
	restarted.mustRunGit("push", "--force", "origin", "HEAD:agent/fix")
	restarted.assertPushed("agent/fix")
}

func TestForgedOldObjectIDDoesNotGrantOwnership(t *testing.T) {
	_, other := cloneTwice(t, gitRules)
	tip, parent, zero := other.mustRunGit("rev-parse", "HEAD"), other.mustRunGit("rev-parse", "HEAD~"), strings.Repeat("0", 40)
	emptyPack := "PACK\x00\x00\x00\x02\x00\x00\x00\x00\x02\x9d\x08\x82\x3b\xd8\xa8\xea\xb5\x10\xad\x6a\xc7\x5c\x82\x3c\xfd\x3e\xd3\x1e"
	push := func(commands ...string) string {
		var body []byte
		commands[0] += "\x00report-status"
		for _, command := range commands {
			body = appendPacket(body, command)
		}
		return other.sendRequest("POST", parserURL+"/git-receive-pack", string(body)+"0000"+emptyPack, "Content-Type", "application/x-git-receive-pack-request").body
	}
	const ref = " refs/heads/agent/fix"
	for name, commands := range map[string][]string{
		"creation of the existing ref": {zero + " " + tip + ref},
		"creation beside a no-op":      {zero + " " + tip + ref, tip + " " + tip + ref},
		"creation at another commit":   {zero + " " + parent + ref},
		"no-op from another commit":    {parent + " " + parent + ref},
		"deletion from zero":           {zero + " " + zero + ref},
	} {
		other.runSubtest(name, func() {
			if report := push(commands...); !strings.Contains(report, "ng"+ref) {
				other.Errorf("got the report %q", report)
			}
			other.assertPushed("agent/fix")
			other.assertGitFails(notFastForward, "push", "--force", "origin", "HEAD~:agent/fix")
		})
	}
	if report := push(zero + " " + tip + " refs/heads/agent/new"); !strings.Contains(report, "ok refs/heads/agent/new") {
		t.Errorf("got the report %q", report)
	}
	other.mustRunGit("push", "--force", "origin", "HEAD~:agent/new")
}

// Git deletes a ref unconditionally if it lacks the command's old object.
func TestDeletionFromAPrunedCommitIsDenied(t *testing.T) {
	creator, _ := cloneTwice(t, gitRules)
	prunedID := creator.mustRunGit("rev-parse", "HEAD")
	creator.host.RunGit(t, "acme/parser", "update-ref", "refs/heads/agent/fix", "main")
	creator.host.RunGit(t, "acme/parser", "gc", "--prune=now")
	command := appendPacket(nil, prunedID+" "+strings.Repeat("0", 40)+" refs/heads/agent/fix")
	creator.sendRequest("POST", parserURL+"/git-receive-pack", string(command)+"0000", "Content-Type", "application/x-git-receive-pack-request")
	if branches := creator.host.RunGit(t, "acme/parser", "branch"); !strings.Contains(branches, "agent/fix") {
		t.Errorf("the host has only %q", branches)
	}
}

func TestTagOfAnotherWorkspaceCannotBeMoved(t *testing.T) {
	const rules = `egress: [{name: parser, host: git.outside.test, git: {repository: acme/parser, pushRefs: [refs/tags/agent-*]}}]`
	creator := cloneRepository(t, rules)
	other := cloneFrom(t, creator.host, rules)
	creator.mustRunGit("push", "origin", "HEAD~:refs/tags/agent-1")
	other.assertGitFails("moves the tag", "push", "--force", "origin", "HEAD:refs/tags/agent-1")
	creator.mustRunGit("push", "--force", "origin", "HEAD:refs/tags/agent-1")
}

func TestAllowForceAdmitsOverwritesAndDeletionsOfPushRefsOnly(t *testing.T) {
	_, other := cloneTwice(t, `egress: [{name: parser, host: git.outside.test, git: {repository: acme/parser, pushRefs: [agent/*], allowForce: true}}]`)
	other.mustRunGit("commit", "--amend", "-m", "Replace")
	other.mustRunGit("push", "--force", "origin", "HEAD:agent/fix")
	other.assertPushed("agent/fix")
	other.mustRunGit("push", "origin", ":agent/fix")
	records := other.listAuditRecords(audit.Request)
	if got := string(records[len(records)-1].Arguments); !strings.Contains(got, `"deletedRefs":["refs/heads/agent/fix"]`) {
		t.Errorf("recorded %s", got)
	}
	other.assertGitFails("allows only refs/heads/agent/*", "push", "origin", ":main")
}

func TestWhenTaintedDenyOnAGitRuleStopsPushesOnly(t *testing.T) {
	host := externalhost.NewGitHost(t, "acme/parser")
	const rule = `egress: [{name: parser, host: git.outside.test, whenTainted: Deny, git: {repository: acme/parser, pushRefs: [agent/*]}, content: %s}]`
	t.Run("tainted by the clone", func(t *testing.T) {
		c := cloneFrom(t, host, fmt.Sprintf(rule, "Untrusted"))
		c.advanceMain()
		c.assertGitFails("UNTRUSTED_CONTENT", "push", "origin", "HEAD:agent/tainted")
	})
	t.Run("tainted later", func(t *testing.T) {
		c := cloneFrom(t, host, fmt.Sprintf(rule, "Trusted"))
		c.mustRunGit("push", "origin", "HEAD:agent/untainted")
		c.taintWorkspace()
		c.advanceMain()
		c.assertGitFails("UNTRUSTED_CONTENT", "push", "origin", "HEAD:agent/tainted")
	})
	t.Run("wildcard host", func(t *testing.T) {
		c := cloneFrom(t, host, strings.Replace(fmt.Sprintf(rule, "Trusted"), "git.outside.test", `"*.outside.test"`, 1))
		c.taintWorkspace()
		c.assertGitFails("UNTRUSTED_CONTENT", "fetch")
	})
}

func TestFastForwardIsProvenInASHA256Repository(t *testing.T) {
	c := cloneRepository(t, gitRules+"\n- {name: sha256, host: git.outside.test, git: {repository: acme/sha256, pushRefs: [agent/*]}}")
	c.host.RunGit(t, "acme/parser", "init", "--bare", "--initial-branch=main", "--object-format=sha256", "../sha256.git")
	runOnHost := func(args ...string) string { return c.host.RunGit(t, "acme/sha256", args...) }
	tree := runOnHost("mktree")
	first := runOnHost("commit-tree", "-m", "First", tree)
	runOnHost("update-ref", "refs/heads/agent/fix", first)
	runOnHost("update-ref", "refs/heads/main", runOnHost("commit-tree", "-m", "Second", "-p", first, tree))
	c.mustRunGit("clone", "https://git.outside.test/acme/sha256.git")
	c.mustRunGit("-C", "sha256", "commit", "--allow-empty", "-m", "Third")
	c.mustRunGit("-C", "sha256", "push", "origin", "HEAD:agent/fix")
	c.assertGitFails(notFastForward, "-C", "sha256", "push", "--force", "origin", "HEAD~:agent/fix")
}
