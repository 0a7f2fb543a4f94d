package main

import (
	"bytes"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"sallyport.dev/sallyport/test/testenv"
)

func TestEachArchitecturePullsItsOwnImage(t *testing.T) {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	r := release{version: "1.2.3", registry: server.Listener.Addr().String() + "/team", architectures: []string{"amd64", "arm64"}}
	images := map[target]v1.Image{}
	for _, program := range programs {
		for _, arch := range r.architectures {
			development, err := random.Image(64, 1)
			testenv.RequireNoError(t, err)
			images[target{program, arch}], err = r.prepareImage(development)
			testenv.RequireNoError(t, err)
		}
	}
	testenv.RequireNoError(t, r.pushImages(t.Context(), images))

	for target, pushed := range images {
		tag, err := name.NewTag(r.formatImageName(target.program))
		testenv.RequireNoError(t, err)
		pulled, err := remote.Image(tag, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: target.arch}))
		testenv.RequireNoError(t, err)
		testenv.RequireNoError(t, validate.Image(pulled))
		got, _ := pulled.Digest()
		if expected, _ := pushed.Digest(); got != expected {
			t.Errorf("%v is %s, expected %s", target, got, expected)
		}
	}
}

func TestManifestsNameTheReleasesImages(t *testing.T) {
	testenv.RequirePrerequisites(t, testenv.CheckAPIServerBinaries)
	t.Chdir(testenv.ResolvePath())
	r, dir := release{version: "1.2.3", registry: "registry.example.com/team"}, t.TempDir()
	testenv.RequireNoError(t, r.writeManifests(t.Context(), dir))
	manifests, err := os.ReadFile(filepath.Join(dir, "install.yaml"))
	testenv.RequireNoError(t, err)
	for _, expected := range []string{r.formatImageName("manager"), r.formatImageName("gateway"), r.formatImageName("sidecar"), "kind: Namespace", "kind: CustomResourceDefinition"} {
		if !bytes.Contains(manifests, []byte(expected)) {
			t.Errorf("install.yaml lacks %s", expected)
		}
	}
}

func TestInvalidNamesAreRejectedBeforeAnythingIsBuilt(t *testing.T) {
	for expected, r := range map[string]release{
		"a registry is required": {version: "1.2.3"},
		"invalid image name":     {version: "1.2.3", registry: "team"},
		"latest":                 {version: "latest", registry: "registry.example.com"},
	} {
		t.Run(expected, func(t *testing.T) {
			if err := r.runSubcommand(t.Context(), "push"); err == nil || !strings.Contains(err.Error(), expected) {
				t.Errorf("%+v: got %v, expected %q", r, err, expected)
			}
		})
	}
}

func TestImagesAreBuiltForThePlatformsArchitectures(t *testing.T) {
	for list, expected := range map[string][]string{
		allPlatforms:                  {"amd64", "arm64"},
		"darwin/arm64":                {"arm64"},
		"linux/amd64, windows/amd64,": {"amd64"},
	} {
		t.Run(list, func(t *testing.T) {
			var r release
			if err := r.choosePlatforms(list); err != nil || !slices.Equal(r.architectures, expected) {
				t.Errorf("%s: got %v (%v), expected %v", list, r.architectures, err, expected)
			}
		})
	}
	if err := new(release).choosePlatforms("amd64"); err == nil || !strings.Contains(err.Error(), "linux/amd64") {
		t.Errorf("got %v for a platform with no OS, expected the list of platforms", err)
	}
}
