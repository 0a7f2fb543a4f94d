package main

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
)

// writeManifests packages the chart with this release's images as its defaults, and renders install.yaml from
// that package. `helm package` is not used because it records the time.
func (r release) writeManifests(ctx context.Context, dir string) error {
	source := os.DirFS("charts")
	var files []archiveFile
	err := fs.WalkDir(source, "sallyport", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(source, name)
		switch path.Base(name) {
		case "Chart.yaml":
			content = regexp.MustCompile(`(?m)^(version|appVersion): .*`).ReplaceAll(content, []byte("$1: "+r.version))
		case "values.yaml":
			content = bytes.Replace(content, []byte("registry: "+localRegistry), []byte("registry: "+r.registry), 1)
		}
		files = append(files, archiveFile{name, 0o644, content})
		return err
	})
	if err != nil {
		return err
	}
	chart := filepath.Join(dir, "sallyport-"+r.version+".tgz")
	if err := writeArchive(chart, files); err != nil {
		return err
	}
	namespace, readErr := os.ReadFile("config/default/namespace.yaml")
	manifests := bytes.NewBuffer(namespace)
	renderErr := runCommand(ctx, manifests, nil, "bin/helm", "template", "sallyport", chart, "--namespace=sallyport-system", "--no-hooks")
	if err := errors.Join(readErr, renderErr); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "install.yaml"), manifests.Bytes(), 0o644)
}
