package egress

import (
	"bytes"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func encodeReport(lines ...string) (report []byte) {
	for _, line := range lines {
		report = appendPacket(report, line+"\n")
	}
	return append(report, "0000"...)
}

func TestReportReaderFindsAcceptedRefs(t *testing.T) {
	report := encodeReport("unpack ok", "ok refs/heads/a", "ng refs/heads/b exists", "ok refs/for/c", "option refname refs/changes/1")
	hookOutput := appendSideband(nil, 2, encodeReport("ok refs/heads/b"))
	for name, c := range map[string]struct {
		response    []byte
		hasSideband bool
		expected    []string
	}{
		"no sideband":  {report, false, []string{"refs/heads/a"}},
		"split report": {append(appendSideband(appendSideband(hookOutput, 1, report[:20]), 1, report[20:]), "0000"...), true, []string{"refs/heads/a"}},
		"truncated":    {report[:len(report)-2], false, nil},
		"error page":   {[]byte("<html>ok refs/heads/a"), true, nil},
	} {
		t.Run(name, func(t *testing.T) {
			var accepted []string
			relayed, err := io.ReadAll(&reportReader{source: bytes.NewReader(c.response), hasSideband: c.hasSideband,
				onReport: func(refs map[string]bool) { accepted = slices.Sorted(maps.Keys(refs)) }})
			if err != nil || !bytes.Equal(relayed, c.response) || !slices.Equal(accepted, c.expected) {
				t.Errorf("accepted %q and relayed %q, %v; expected %q", accepted, relayed, err, c.expected)
			}
		})
	}
}

// FuzzGitResponse checks that reportReader changes no byte, and that sidebandReader invents none.
func FuzzGitResponse(f *testing.F) {
	report := encodeReport("unpack ok", "ok refs/heads/a", "option forced-update")
	f.Add(report, false)
	f.Add(append(appendSideband(appendPacket(nil, "NAK\n"), 1, report), "0000"...), true)
	f.Fuzz(func(t *testing.T, response []byte, hasSideband bool) {
		reader := &reportReader{source: bytes.NewReader(response), hasSideband: hasSideband, onReport: func(map[string]bool) {}}
		if relayed, err := io.ReadAll(iotest.OneByteReader(reader)); err != nil || !bytes.Equal(relayed, response) {
			t.Fatalf("relayed %q, %v", relayed, err)
		}
		if data, _ := io.ReadAll(&sidebandReader{source: strings.NewReader(string(response))}); len(data) > len(response) {
			t.Fatalf("read %d bytes from %d", len(data), len(response))
		}
	})
}
