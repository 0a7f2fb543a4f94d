package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"sallyport.dev/sallyport/test/sandboxtest"
	"sallyport.dev/sallyport/test/testenv"
)

func TestCopyRequiresADirectoryForATrailingSlash(t *testing.T) {
	t.Parallel()
	f, localDir := testenv.NewFixture(t), t.TempDir()
	sandboxtest.ApplyWorkspace(f, "coder", sandboxtest.FormatSandbox(sandboxtest.IdleScript))
	sandboxtest.WaitForAgent(f, "coder")
	note := filepath.Join(localDir, "note")
	f.RequireNoError(os.WriteFile(note, nil, 0o644))

	expectCommand(f, 2, "is not a directory", "cp", note, "coder:absent/")
	expectCommand(f, 0, "", "cp", note, "coder:/tmp/")
	expectCommand(f, 2, "no such file", "cp", "coder:/tmp/note", localDir+"/absent/")
	expectCommand(f, 0, "", "cp", "coder:/tmp/note", localDir+"/")
}
