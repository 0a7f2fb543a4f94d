package long

import (
	"compress/gzip"
	"crypto/rand"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"k8s.io/client-go/tools/clientcmd"

	"sallyport.dev/sallyport/test/docrunner"
	"sallyport.dev/sallyport/test/externalhost"
	"sallyport.dev/sallyport/test/fakemodel"
	"sallyport.dev/sallyport/test/install"
	"sallyport.dev/sallyport/test/testenv"
)

// This test uninstalls and reinstalls the operator, so it does not run in parallel. The guide builds the committed
// tree.
func TestPlatformGuideInstallsUpgradesAndUninstalls(t *testing.T) {
	testenv.RequirePrerequisites(t, testenv.CheckDevCluster)
	// This runs after the operator is reinstalled. A policy that a failure left would apply to the other tests.
	t.Cleanup(func() {
		install.RunTool(t, "kubectl", "delete", "--ignore-not-found", "agentpolicy/company", "namespace/tools", "namespace/payments", "namespace/search")
	})
	install.SnapshotRelease(t).Purge(t)

	runner, binDir := docrunner.New(t, "guides/platform.md", testenv.KubeconfigPath()), t.TempDir()
	runner.PrependPath(binDir)
	runner.AddEnv("GOBIN="+binDir, "SALLYPORT_GIT=file://"+testenv.ResolvePath(), "LOAD_IMAGE=env -C "+testenv.ResolvePath()+" bin/cluster load",
		"GIT_AUTHOR_NAME=test", "GIT_AUTHOR_EMAIL=test@example.com", "GIT_COMMITTER_NAME=test", "GIT_COMMITTER_EMAIL=test@example.com")
	runner.RunRemainingBlocks()
}

const (
	guideImage = "registry.example.com/notes:1"
	guideNote  = "They go out on Tuesdays"
	// The limits on the commands and the YAML that the developer guide needs to run an agent.
	maxGuideCommands, maxGuideYAMLLines = 5, 40
)

// chooseNoteTurn is the model's script for the task in the developer guide.
func chooseNoteTurn(c fakemodel.Conversation) fakemodel.Turn {
	switch len(c.Results) {
	case 0:
		return fakemodel.Turn{Tool: "mcp__sallyport__memory_create_entities",
			Arguments: fmt.Appendf(nil, `{"entities":[{"name":"releases","entityType":"habit","observations":[%q]}]}`, guideNote)}
	case 1:
		return fakemodel.Turn{Tool: "mcp__sallyport__memory_search_nodes", Arguments: []byte(`{"query":"releases"}`)}
	default:
		return fakemodel.Turn{Text: "The search returned " + c.Results[1]}
	}
}

// The fake model listens on port 443 of the outside host, so this test does not run in parallel.
func TestDeveloperGuideRunsAnAgentAndShowsCommonErrors(t *testing.T) {
	testenv.RequirePrerequisites(t, testenv.CheckDevNode)
	key := modelKeyPrefix + rand.Text()
	model := fakemodel.New(key, chooseNoteTurn)
	listener, err := testenv.ListenOutside(t.Context(), ":443")
	testenv.RequireNoError(t, err)
	t.Cleanup(externalhost.ServeTLS(listener, model))

	runner := docrunner.New(t, "guides/developer.md", writeDeveloperKubeconfig(t), "api.anthropic.com", fakeModelHost,
		"preset: anthropic", "preset: anthropic\n    host: "+fakeModelHost, "docs.example.com", "docs."+externalhost.Domain)
	root := t.TempDir()
	prefix := filepath.Join(root, "usr", "local")
	runner.PrependPath(filepath.Join(prefix, "bin"))
	runner.AddEnv("ANTHROPIC_API_KEY="+key, "NPM_CONFIG_PREFIX="+prefix, "NPM_CONFIG_IGNORE_SCRIPTS=true")
	runner.RunThroughSection("Prerequisites")
	loadGuideImage(t, runner, root)
	runner.BuildCLI(filepath.Join(prefix, "bin"))

	expectGuideIsShort(t, runner.RunThroughSection("Run the agent"))
	conversation := model.LastConversation()
	if len(conversation.Results) != 2 || !strings.Contains(conversation.Results[1], guideNote) {
		t.Errorf("the search should find the note; the model received %q", conversation.Results)
	}
	if offered := slices.DeleteFunc(conversation.Tools, func(tool string) bool { return !strings.HasPrefix(tool, "mcp__sallyport__") }); len(offered) != 2 {
		t.Errorf("two tools are granted, and the model was offered %q", offered)
	}
	runner.RunRemainingBlocks()
}

// writeDeveloperKubeconfig returns the path of a kubeconfig whose user has only the role edit in a new namespace.
func writeDeveloperKubeconfig(t *testing.T) string {
	t.Helper()
	const user = "developer@example.com"
	f := testenv.NewFixture(t)
	f.MustApply(`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: developer},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}, subjects: [{kind: User, name: ` + user + `}]}`)
	config, err := clientcmd.LoadFromFile(testenv.KubeconfigPath())
	testenv.RequireNoError(t, err)
	current := config.Contexts[config.CurrentContext]
	current.Namespace, config.AuthInfos[current.AuthInfo].Impersonate = f.Namespace, user
	path := filepath.Join(t.TempDir(), "kubeconfig")
	testenv.RequireNoError(t, clientcmd.WriteToFile(*config, path))
	return path
}

// loadGuideImage replaces the page's Dockerfile: it adds the files under root to the Claude Code image, and loads the
// result into the cluster.
func loadGuideImage(t *testing.T, runner *docrunner.Runner, root string) {
	t.Helper()
	workDir := t.TempDir()
	files, archive := filepath.Join(workDir, "layer.tar"), filepath.Join(workDir, "image.tar")
	runner.MustRunScript(fmt.Sprintf("go run -C %q ./hack/images claude-code; tar -C %q --owner=0 --group=0 --mode=a+rX -cf %q usr", testenv.ResolvePath(), root, files))
	base, err := tarball.ImageFromPath(testenv.ResolvePath("bin/images/claude-code.tar"), nil)
	testenv.RequireNoError(t, err)
	layer, err := tarball.LayerFromFile(files, tarball.WithCompressionLevel(gzip.NoCompression))
	testenv.RequireNoError(t, err)
	image, err := mutate.AppendLayers(base, layer)
	testenv.RequireNoError(t, err)
	testenv.RequireNoError(t, tarball.WriteToFile(archive, name.MustParseReference(guideImage), image))
	runner.MustRunScript(fmt.Sprintf("cd %q; bin/cluster load %q", testenv.ResolvePath(), archive))
}

// expectGuideIsShort checks blocks against maxGuideCommands and maxGuideYAMLLines. An indented line continues a
// command.
func expectGuideIsShort(t *testing.T, blocks []docrunner.Block) {
	t.Helper()
	var commands, yamlLines int
	for _, block := range blocks {
		switch lines := strings.Count(block.Text, "\n"); block.Language {
		case "sh":
			commands += lines - strings.Count(block.Text, "\n ")
		case "yaml":
			yamlLines += lines - 1 // The first line names the file.
		}
	}
	if commands > maxGuideCommands || yamlLines > maxGuideYAMLLines {
		t.Errorf("the guide needs %d commands and %d lines of YAML, expected at most %d and %d", commands, yamlLines, maxGuideCommands, maxGuideYAMLLines)
	}
}
