package bridge

import (
	"errors"
	"fmt"
	"io"
	"os"
)

// InstallExecutable copies the running executable to path, from which another container can run it.
func InstallExecutable(path string) error {
	sourcePath, err := os.Executable()
	if err != nil {
		return fmt.Errorf("failed to find the sidecar's executable: %w", err)
	}
	// An earlier copy may be running, and could then not be overwritten.
	temporaryPath := path + ".next"
	if err := copyExecutable(sourcePath, temporaryPath); err != nil {
		return fmt.Errorf("failed to copy the sidecar's executable: %w", err)
	}
	return os.Rename(temporaryPath, path)
}

func copyExecutable(sourcePath, targetPath string) error {
	source, err := os.Open(sourcePath)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(targetPath, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}
