// Command release builds and publishes the release artifacts.
//
//	release -version VERSION [-registry REGISTRY] dist   writes the chart, install.yaml, images and CLI to dist/
//	release -version VERSION -registry REGISTRY push     publishes the images, with the credentials of `docker login`
//
// The same sources produce identical artifacts.
package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"k8s.io/apimachinery/pkg/util/version"
)

const (
	distDir      = "dist"
	workDir      = "bin/release"
	allPlatforms = "linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64"
	// localRegistry is the chart's default. It names images that are loaded onto nodes from the archives.
	localRegistry = "sallyport.local"
)

type release struct {
	version, registry string
	architectures     []string
	platforms         []string
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("release: ")
	var r release
	flag.StringVar(&r.version, "version", "", "the release's `version`, such as 1.2.3")
	flag.StringVar(&r.registry, "registry", "", "the `prefix` of the images' names, such as registry.example.com/sallyport")
	platforms := flag.String("platforms", "", "the CLI's `platforms`, for whose architectures the images are built (default "+allPlatforms+")")
	flag.Parse()
	err := r.choosePlatforms(cmp.Or(*platforms, allPlatforms))
	if err == nil {
		err = r.runSubcommand(context.Background(), flag.Arg(0))
	}
	if err != nil {
		log.Fatal(err)
	}
}

func (r *release) choosePlatforms(list string) error {
	for platform := range strings.FieldsSeq(strings.ReplaceAll(list, ",", " ")) {
		if !slices.Contains(strings.Fields(allPlatforms), platform) {
			return fmt.Errorf("unsupported platform %q; choose from %s", platform, allPlatforms)
		}
		r.platforms = append(r.platforms, platform)
		if arch := path.Base(platform); !slices.Contains(r.architectures, arch) {
			r.architectures = append(r.architectures, arch)
		}
	}
	return nil
}

func (r release) runSubcommand(ctx context.Context, verb string) error {
	if verb == "push" && r.registry == "" {
		return errors.New("a registry is required, as in `make push REGISTRY=registry.example.com/sallyport`")
	}
	r.version = strings.TrimPrefix(r.version, "v")
	r.registry = cmp.Or(strings.TrimSuffix(r.registry, "/"), localRegistry)
	if _, err := version.ParseSemantic(r.version); err != nil {
		return fmt.Errorf("invalid -version: %w", err)
	}
	// Strict validation keeps a name with no host from sending the images to Docker Hub.
	if _, err := name.NewTag(r.formatImageName("manager"), name.StrictValidation); err != nil {
		return fmt.Errorf("invalid image name %q: %w", r.formatImageName("manager"), err)
	}
	switch verb {
	case "dist":
		return r.writeDistribution(ctx)
	case "push":
		images, err := r.buildImages(ctx)
		if err != nil {
			return err
		}
		return r.pushImages(ctx, images)
	}
	return fmt.Errorf("unknown command %q: use dist or push", verb)
}

func (r release) writeDistribution(ctx context.Context) error {
	if err := errors.Join(os.RemoveAll(distDir), os.MkdirAll(distDir, 0o755)); err != nil {
		return err
	}
	if err := r.writeManifests(ctx, distDir); err != nil {
		return err
	}
	images, err := r.buildImages(ctx)
	if err != nil {
		return err
	}
	if err := r.writeImages(distDir, images); err != nil {
		return err
	}
	for _, platform := range r.platforms {
		if err := r.writeCLI(ctx, distDir, platform); err != nil {
			return err
		}
	}
	return writeChecksums(distDir)
}

// writeChecksums lists the directory's files in the form that `sha256sum -c` reads.
func writeChecksums(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	var list []byte
	for _, entry := range entries {
		content, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		if err != nil {
			return err
		}
		list = fmt.Appendf(list, "%x  %s\n", sha256.Sum256(content), entry.Name())
	}
	return os.WriteFile(filepath.Join(dir, "checksums.txt"), list, 0o644)
}

func runCommand(ctx context.Context, stdout io.Writer, env []string, args ...string) error {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.Env = stdout, os.Stderr, append(cmd.Environ(), env...)
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w", strings.Join(args, " "), err)
	}
	return nil
}
