package main

import (
	"context"
	"fmt"
	"log"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

var programs = []string{"manager", "gateway", "sidecar"}

type target struct{ program, arch string }

func (r release) formatImageName(program string) string {
	return r.registry + "/" + program + ":" + r.version
}

func (r release) buildImages(ctx context.Context) (map[target]v1.Image, error) {
	images := map[target]v1.Image{}
	for _, arch := range r.architectures {
		log.Print("building the images for ", arch)
		dir := filepath.Join(workDir, "images-"+arch)
		if err := runCommand(ctx, nil, nil, append([]string{"go", "run", "./hack/images", "-arch", arch, "-out", dir}, programs...)...); err != nil {
			return nil, err
		}
		for _, program := range programs {
			image, err := tarball.ImageFromPath(filepath.Join(dir, program+".tar"), nil)
			if err != nil {
				return nil, err
			}
			if images[target{program, arch}], err = r.prepareImage(image); err != nil {
				return nil, err
			}
		}
	}
	return images, nil
}

// prepareImage labels a development image, and compresses its layers for the network.
func (r release) prepareImage(development v1.Image) (v1.Image, error) {
	config, err := development.ConfigFile()
	if err != nil {
		return nil, err
	}
	layers, err := development.Layers()
	if err != nil {
		return nil, err
	}
	for i := range layers {
		if layers[i], err = tarball.LayerFromOpener(layers[i].Uncompressed, tarball.WithCompressedCaching); err != nil {
			return nil, err
		}
	}
	config = config.DeepCopy()
	config.RootFS.DiffIDs, config.History = nil, nil
	config.Config.Labels = map[string]string{
		"org.opencontainers.image.version":  r.version,
		"org.opencontainers.image.licenses": "Apache-2.0",
	}
	image, err := mutate.ConfigFile(empty.Image, config)
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layers...)
}

// writeImages writes an archive of each image, as `docker load` and `ctr images import` read them.
func (r release) writeImages(dir string, images map[target]v1.Image) error {
	for _, arch := range r.architectures {
		for _, program := range programs {
			tag, err := name.NewTag(r.formatImageName(program))
			if err != nil {
				return err
			}
			path := filepath.Join(dir, fmt.Sprintf("sallyport-%s-%s-linux-%s.image.tar", program, r.version, arch))
			if err := tarball.WriteToFile(path, tag, images[target{program, arch}]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r release) pushImages(ctx context.Context, images map[target]v1.Image) error {
	for _, program := range programs {
		index := mutate.IndexMediaType(empty.Index, types.DockerManifestList)
		for _, arch := range r.architectures {
			index = mutate.AppendManifests(index, mutate.IndexAddendum{
				Add:        images[target{program, arch}],
				Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}},
			})
		}
		tag, err := name.NewTag(r.formatImageName(program))
		if err != nil {
			return err
		}
		if err := remote.WriteIndex(tag, index, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
			return err
		}
		digest, err := index.Digest()
		if err != nil {
			return err
		}
		fmt.Printf("%s@%s\n", tag, digest)
	}
	return nil
}
