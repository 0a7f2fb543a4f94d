package redact_test

import (
	"io"
	"slices"
	"strings"
	"testing"

	"sallyport.dev/sallyport/internal/text/redact"
)

// chunkedSource returns one piece for each Read, and records how many bytes had been delivered by then.
type chunkedSource struct {
	pieces          []string
	deliveredCount  int
	deliveredCounts []int
}

func (s *chunkedSource) Read(p []byte) (int, error) {
	s.deliveredCounts = append(s.deliveredCounts, s.deliveredCount)
	if len(s.pieces) == 0 {
		return 0, io.EOF
	}
	n := copy(p, s.pieces[0])
	if s.pieces[0] = s.pieces[0][n:]; s.pieces[0] == "" {
		s.pieces = s.pieces[1:]
	}
	return n, nil
}

func (s *chunkedSource) Write(p []byte) (int, error) {
	s.deliveredCount += len(p)
	return len(p), nil
}

// measureDelivery returns the number of bytes that the client has received at each pause of the source.
func measureDelivery[R io.Reader](t *testing.T, wrap func(io.Reader) R, pieces ...string) []int {
	t.Helper()
	source := &chunkedSource{pieces: slices.Clone(pieces)}
	if _, err := io.Copy(source, wrap(source)); err != nil {
		t.Fatal(err)
	}
	return source.deliveredCounts[1:]
}

func TestPausesDoNotDependOnTheSecret(t *testing.T) {
	secrets := []string{"sk-live-4f9a1c77e2b84d05", "postgres", punctuatedSecret, strings.Repeat("eyJhbGci", 200)}
	for name, prefix := range map[string]string{"short line": "data: ", "long line": strings.Repeat("-", 10_000)} {
		t.Run(name, func(t *testing.T) {
			for _, guess := range []string{"s", "sk-", "sk-live-4", "pos", "eyJ", "zzz", "sk-\n"} {
				pieces := []string{prefix + guess, " and more", "\n\n"}
				expected := measureDelivery(t, redact.New("unrelated-value").NewStream, pieces...)
				for _, secret := range secrets {
					if got := measureDelivery(t, redact.New(secret).NewStream, pieces...); !slices.Equal(got, expected) {
						t.Errorf("guess %q, secret %.20q: delivered %v, and %v with another secret", guess, secret, got, expected)
					}
				}
			}
		})
	}
}

func TestCompleteLinesAreDeliveredBeforeTheNextRead(t *testing.T) {
	got := measureDelivery(t, redact.New("postgres").NewStream, "data: pos\n\n", "data: 2\r\r", "data: 3\n\ndata: 4")
	if expected := []int{11, 20, 29}; !slices.Equal(got, expected) {
		t.Errorf("delivered %v, expected %v", got, expected)
	}
}

func TestSplitSecretIsMasked(t *testing.T) {
	for name, secret := range map[string]string{
		"short": "postgres", "longer than the window": strings.Repeat("eyJhbGci", 700), "several lines": "BEGIN\nAAAA\nBBBB\nEND",
	} {
		t.Run(name, func(t *testing.T) {
			for _, split := range []int{1, len(secret) / 2, len(secret) - 1} {
				padding := strings.Repeat("-", 40_000)
				got, err := io.ReadAll(redact.New(secret).NewStream(&chunkedSource{pieces: []string{padding + secret[:split], secret[split:] + "-"}}))
				if err != nil || string(got) != padding+strings.Repeat("*", len(secret))+"-" {
					t.Errorf("split at %d: got %.40q, %v", split, strings.Trim(string(got), "-"), err)
				}
			}
		})
	}
}
