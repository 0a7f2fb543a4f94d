package sandboxtest

import (
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"

	"sallyport.dev/sallyport/test/testenv"
)

// UDPSink counts the datagrams that reach the outside host, by payload. A datagram needs no handshake, so it reveals
// shorter gaps in network isolation than a TCP connection does, and one is enough to leak data.
type UDPSink struct {
	conn   net.PacketConn
	mu     sync.Mutex
	counts map[string]int
}

// NewUDPSink listens until t ends. It skips t if there is no outside host.
func NewUDPSink(t *testing.T) *UDPSink {
	t.Helper()
	testenv.RequirePrerequisites(t, testenv.CheckDevNode)
	conn, err := testenv.ListenOutsideUDP(t.Context(), ":0")
	testenv.RequireNoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	sink := &UDPSink{conn: conn, counts: map[string]int{}}
	go sink.receiveDatagrams()
	return sink
}

func (s *UDPSink) receiveDatagrams() {
	buffer := make([]byte, 256)
	for {
		size, _, err := s.conn.ReadFrom(buffer)
		if err != nil {
			return
		}
		s.mu.Lock()
		s.counts[strings.TrimSpace(string(buffer[:size]))]++
		s.mu.Unlock()
	}
}

// FormatSendCommand returns a bash command that sends one datagram with payload to the sink.
func (s *UDPSink) FormatSendCommand(payload string) string {
	return fmt.Sprintf("echo %s 2>&- >/dev/udp/%s/%d", payload, testenv.OutsideIP, s.conn.LocalAddr().(*net.UDPAddr).Port)
}

// CountDatagrams returns the number of datagrams with payload that have arrived.
func (s *UDPSink) CountDatagrams(payload string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts[payload]
}

// WaitForDatagram waits until a datagram with payload has arrived.
func (s *UDPSink) WaitForDatagram(t *testing.T, payload string) {
	t.Helper()
	testenv.WaitUntil(t, func() error {
		if s.CountDatagrams(payload) == 0 {
			return fmt.Errorf("no datagram with the payload %q has reached the outside host", payload)
		}
		return nil
	})
}
