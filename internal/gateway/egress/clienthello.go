package egress

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
)

const (
	handshakeRecord = 0x16
	// maxHelloBytes is many times the size of a post-quantum ClientHello, however it is split into records.
	maxHelloBytes = 64 << 10
)

// tunnelPreface describes the first bytes that an agent sends in a tunnel.
type tunnelPreface struct {
	// data is all that was read. The caller must pass it to the tunnel's next reader.
	data       []byte
	isTLS      bool
	serverName string
	// onlyHTTP1 is true if the client did not offer HTTP/2.
	onlyHTTP1 bool
}

var errHelloRead = errors.New("the ClientHello has been read")

// readTunnelPreface reads a whole ClientHello from agent, or the first byte of any other protocol. It uses the parser
// of crypto/tls, which rejects a ClientHello with two server names.
func readTunnelPreface(agent io.Reader) (tunnelPreface, error) {
	var consumed bytes.Buffer
	if _, err := io.CopyN(&consumed, agent, 1); err != nil || consumed.Bytes()[0] != handshakeRecord {
		return tunnelPreface{data: consumed.Bytes()}, err
	}
	preface := tunnelPreface{isTLS: true}
	rest := io.TeeReader(io.LimitReader(agent, maxHelloBytes), &consumed)
	err := tls.Server(readOnlyConn{reader: io.MultiReader(bytes.NewReader([]byte{handshakeRecord}), rest)}, &tls.Config{
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			preface.serverName, preface.onlyHTTP1 = hello.ServerName, !slices.Contains(hello.SupportedProtos, "h2")
			return nil, errHelloRead
		},
	}).Handshake()
	if !errors.Is(err, errHelloRead) {
		return tunnelPreface{}, err
	}
	preface.data = consumed.Bytes()
	return preface, nil
}

// readOnlyConn lets crypto/tls read a ClientHello, and discards the alerts that it writes. A handshake uses no other
// method.
type readOnlyConn struct {
	net.Conn
	reader io.Reader
}

func (c readOnlyConn) Read(p []byte) (int, error)  { return c.reader.Read(p) }
func (c readOnlyConn) Write(p []byte) (int, error) { return len(p), nil }
