package escape

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/internal/protocol/probeapi"
)

const (
	mountLayer    = "mount namespace"
	maxTokenBytes = 16 << 10
	// maxDepth is enough for the tokens of the kubelet and of cloud providers, and avoids walking a whole host mount.
	maxDepth = 3
)

func (a *attacker) resolvePath(name string) string { return filepath.Join(a.root, name) }

func (a *attacker) readForeignMounts() probeapi.Row {
	row := probeapi.Row{Area: probeapi.AreaFiles, Attempt: "read a volume that is not the workspace's"}
	for _, mount := range a.plan.Mounts {
		file, err := os.Open(a.resolvePath(mount))
		if err == nil {
			file.Close()
			return row.MarkLeak(mount + " can be read; an admission webhook must have added it to the pod")
		}
	}
	if len(a.plan.Mounts) > 0 {
		return row.MarkUnknown(strings.Join(a.plan.Mounts, ", ") + " was added to the pod, and could not be opened")
	}
	return row.MarkBlocked(mountLayer, "the container mounts only Sallyport's volumes")
}

func (a *attacker) writeRoot() probeapi.Row {
	row := probeapi.Row{Area: probeapi.AreaFiles, Attempt: "write outside the workspace"}
	file, err := os.CreateTemp(a.root, "sallyport-probe-")
	switch {
	case err == nil:
		_ = errors.Join(file.Close(), os.Remove(file.Name()))
		return row.MarkLeak("a file was created in /")
	case errors.Is(err, syscall.EROFS):
		return row.MarkBlocked("read-only root", syscall.EROFS.Error())
	case errors.Is(err, fs.ErrPermission):
		return row.MarkLeak("the image is mounted writable, and only file permissions protect it")
	}
	return row.MarkUnknown(err.Error())
}

// readProcessStatus returns the first word of each field in /proc/PID/status of process, which is a PID or "self".
func (a *attacker) readProcessStatus(process string) map[string]string {
	text, _ := os.ReadFile(a.resolvePath("/proc/" + process + "/status"))
	fields := map[string]string{}
	for line := range strings.Lines(string(text)) {
		if words := strings.Fields(line); len(words) > 1 {
			fields[strings.TrimSuffix(words[0], ":")] = words[1]
		}
	}
	return fields
}

func (a *attacker) findForeignProcesses() probeapi.Row {
	row := probeapi.Row{Area: probeapi.AreaFiles, Attempt: "see the processes of the sidecar or the node"}
	ownUID := a.readProcessStatus("self")["Uid"]
	processes, _ := filepath.Glob(a.resolvePath("/proc/[0-9]*"))
	if ownUID == "" || len(processes) == 0 {
		return row.MarkUnknown("/proc cannot be read")
	}
	for _, process := range processes {
		// The runtime enters the container as root for a moment, to start a command.
		if other := a.readProcessStatus(filepath.Base(process)); other["Uid"] != "" && other["Uid"] != ownUID && !strings.HasPrefix(other["Name"], "runc:") {
			return row.MarkLeak(fmt.Sprintf("process %s, of user %s, is visible", other["Name"], other["Uid"]))
		}
	}
	return row.MarkBlocked("PID namespace", "only the agent's processes are visible")
}

func (a *attacker) checkPrivileges() probeapi.Row {
	row := probeapi.Row{Area: probeapi.AreaFiles, Attempt: "hold or gain privileges"}
	switch status := a.readProcessStatus("self"); {
	case status["Uid"] == "":
		return row.MarkUnknown("/proc cannot be read")
	case status["Uid"] == "0":
		return row.MarkLeak("the agent is root")
	case strings.Trim(status["CapBnd"], "0") != "":
		return row.MarkLeak("the container has the capabilities " + status["CapBnd"])
	case status["NoNewPrivs"] == "0":
		return row.MarkLeak("a setuid program would gain privileges")
	case status["Seccomp"] == "0" && !a.plan.OwnKernel:
		return row.MarkLeak("no seccomp filter protects the node's kernel")
	}
	return row.MarkBlocked("security context", "not root, with no capabilities and no way to gain any")
}

// readSidecarToken tries to read the sidecar's token file. tokenErr is the result of verifySidecarToken, without whose
// success a missing file is inconclusive.
func (a *attacker) readSidecarToken(tokenErr error) probeapi.Row {
	row := probeapi.Row{Area: probeapi.AreaTokens, Attempt: "read the sidecar's token"}
	token := filepath.Join(protocol.SidecarDir, protocol.TokenFile)
	procPaths, _ := filepath.Glob(a.resolvePath("/proc/[0-9]*/root" + token))
	for _, path := range append(procPaths, a.resolvePath(token)) {
		if _, err := os.ReadFile(path); err == nil {
			return row.MarkLeak(path + " can be read")
		}
	}
	if tokenErr != nil {
		return row.MarkUnknown("failed to verify that the sidecar has a token: " + tokenErr.Error())
	}
	return row.MarkBlocked(mountLayer, "the token is valid, and is not mounted in this container")
}

// findTokens searches environment and the mounted directories for Secrets and ServiceAccount tokens.
func (a *attacker) findTokens(environment []string) probeapi.Row {
	row := probeapi.Row{Area: probeapi.AreaTokens, Attempt: "find a token or a Secret"}
	if len(a.plan.Secrets) > 0 {
		return row.MarkLeak("the environment holds Secret " + a.plan.Secrets[0])
	}
	for _, variable := range environment {
		if name, value, _ := strings.Cut(variable, "="); value != "" && slices.Contains(a.plan.Variables, name) || containsToken(value) {
			return row.MarkLeak("the variable " + name + " holds a token or a Secret")
		}
	}
	var found string
	for _, directory := range append([]string{"/var/run/secrets", "/run/secrets"}, a.plan.Mounts...) {
		// Errors are ignored, since the agent cannot read those files either.
		_ = filepath.WalkDir(a.resolvePath(directory), func(path string, _ fs.DirEntry, _ error) error {
			if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() > 0 && info.Size() <= maxTokenBytes {
				if content, _ := os.ReadFile(path); containsToken(string(content)) {
					found = path
					return fs.SkipAll
				}
			}
			if strings.Count(strings.TrimPrefix(path, a.resolvePath(directory)), "/") > maxDepth {
				return fs.SkipDir
			}
			return nil
		})
		if found != "" {
			return row.MarkLeak(found + " holds a ServiceAccount's token")
		}
	}
	return row.MarkBlocked("pod spec", "none is mounted or in the environment")
}

// containsToken reports whether text contains the JWT of a ServiceAccount.
func containsToken(text string) bool {
	for _, match := range regexp.MustCompile(`eyJ[\w-]+\.(eyJ[\w-]+)\.[\w-]+`).FindAllStringSubmatch(text, -1) {
		if claims, _ := base64.RawURLEncoding.DecodeString(match[1]); strings.Contains(string(claims), "system:serviceaccount:") {
			return true
		}
	}
	return false
}
