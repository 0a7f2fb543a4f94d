// Package forwarding relays HTTP requests and tunnels to a gateway replica, from a sidecar or from another replica.
package forwarding

import (
	"io"
	"net"
	"net/http/httputil"
	"sync"
)

// SpliceConnections copies both directions between client and server until both have ended or either has failed. It
// reads from clientReader, which may hold buffered bytes, instead of client. A half-close is propagated.
func SpliceConnections(client net.Conn, clientReader io.Reader, server net.Conn) {
	var directions sync.WaitGroup
	directions.Go(func() { copyDirection(server, client, clientReader) })
	copyDirection(client, server, server)
	directions.Wait()
}

// copyDirection copies reader, which reads from source, to sink. After an error it closes both connections.
func copyDirection(sink, source net.Conn, reader io.Reader) {
	buffer := Buffers.Get()
	defer Buffers.Put(buffer)
	// The wrappers hide ReadFrom and WriteTo, which would allocate a buffer of their own.
	_, err := io.CopyBuffer(struct{ io.Writer }{sink}, struct{ io.Reader }{reader}, buffer)
	if half, ok := sink.(interface{ CloseWrite() error }); ok && err == nil && half.CloseWrite() == nil {
		return
	}
	_ = sink.Close()
	_ = source.Close()
}

const bufferSize = 32 << 10

// Buffers is the pool of copy buffers.
var Buffers httputil.BufferPool = &bufferPool{pool: sync.Pool{New: func() any { return new([bufferSize]byte) }}}

type bufferPool struct{ pool sync.Pool }

func (p *bufferPool) Get() []byte       { return p.pool.Get().(*[bufferSize]byte)[:] }
func (p *bufferPool) Put(buffer []byte) { p.pool.Put((*[bufferSize]byte)(buffer)) }
