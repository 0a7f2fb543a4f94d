package mcp

import (
	"context"
	"errors"
	"io"
	"sync"
)

// NewStdioClient returns a client for a server that reads messages from input and writes them to
// output. It works until output ends.
func NewStdioClient(input io.Writer, output io.Reader) *Client {
	t := &stdioTransport{lines: make(chan []byte), outputClosed: make(chan struct{}), pending: map[int64]*pendingRequest{}}
	go t.runWriteLoop(input)
	go t.runReadLoop(output)
	c := newClient(t)
	c.initializeFirst = true
	return c
}

// stdioTransport is the messageTransport for newline-delimited JSON on a process's standard input and output.
type stdioTransport struct {
	// lines is unbuffered, so a message that runWriteLoop has not received was certainly not sent.
	lines        chan []byte
	outputClosed chan struct{}

	mu      sync.Mutex
	pending map[int64]*pendingRequest
}

// pendingRequest is a request in flight. Its channels are buffered, because runReadLoop serves all requests and must
// not block.
type pendingRequest struct {
	// response gets nil if the response was too large.
	response chan *incomingMessage
	progress chan Progress
}

// ErrProcessExited matches the errors of a stdio client whose server has closed its output.
var ErrProcessExited error = &ExchangeError{text: "the server's process has exited"}

func (t *stdioTransport) endSession(*session) {}

func (t *stdioTransport) listenStandalone(_ context.Context, _ *session, opened func()) { opened() }

func (t *stdioTransport) roundTrip(ctx context.Context, s *session, out *outgoingMessage) (*incomingMessage, error) {
	if out.id == 0 {
		return &incomingMessage{}, t.sendMessage(ctx, out.encodeJSON(s.revision))
	}
	w := &pendingRequest{response: make(chan *incomingMessage, 1), progress: make(chan Progress, 64)}
	t.mu.Lock()
	t.pending[out.id] = w
	t.mu.Unlock()
	defer t.removePending(out.id)

	if err := t.sendMessage(ctx, out.encodeJSON(s.revision)); err != nil {
		return nil, err
	}
	for {
		select {
		case progress := <-w.progress:
			out.reportProgress(progress)
		case in := <-w.response:
			return w.completeRequest(ctx, out, in)
		case <-t.outputClosed:
			if len(w.response) > 0 {
				return w.completeRequest(ctx, out, <-w.response)
			}
			return nil, ErrProcessExited
		case <-ctx.Done():
			if out.call != nil {
				go t.sendBestEffort(out.newCancellation().encodeJSON(s.revision))
			}
			return nil, newInterruptedError(ctx, ctx.Err())
		}
	}
}

// completeRequest reports the remaining progress of out, and returns its response in.
func (w *pendingRequest) completeRequest(ctx context.Context, out *outgoingMessage, in *incomingMessage) (*incomingMessage, error) {
	for range len(w.progress) {
		out.reportProgress(<-w.progress)
	}
	if in == nil {
		return nil, newInterruptedError(ctx, errTooLarge)
	}
	return in, nil
}

func (t *stdioTransport) removePending(id int64) *pendingRequest {
	t.mu.Lock()
	defer t.mu.Unlock()
	w := t.pending[id]
	delete(t.pending, id)
	return w
}

func (t *stdioTransport) sendMessage(ctx context.Context, message []byte) error {
	select {
	case t.lines <- append(removeLineBreaks(message), '\n'):
		return nil
	case <-t.outputClosed:
		return MarkNotExecuted(ErrProcessExited)
	case <-ctx.Done():
		return MarkNotExecuted(newInterruptedError(ctx, ctx.Err()))
	}
}

// sendBestEffort sends a message whose loss affects no call's outcome, and ignores errors.
func (t *stdioTransport) sendBestEffort(message []byte) {
	ctx, cancel := context.WithTimeout(context.Background(), bestEffortTimeout)
	defer cancel()
	_ = t.sendMessage(ctx, message)
}

func (t *stdioTransport) runWriteLoop(input io.Writer) {
	for {
		select {
		case line := <-t.lines:
			if _, err := input.Write(line); err != nil {
				return
			}
		case <-t.outputClosed:
			return
		}
	}
}

func (t *stdioTransport) runReadLoop(output io.Reader) {
	defer close(t.outputClosed)
	lines := newLineReader(output)
	defer lines.returnToPool()
	for {
		line, err := lines.readLine(MaxResultBytes)
		switch {
		case errors.Is(err, errTooLarge):
			t.failSolePendingRequest()
		case err != nil:
			return
		default:
			// A line that does not parse is a banner, a log line or the remainder of an oversized line.
			if in, err := parseIncoming(line); err == nil {
				t.dispatchMessage(in)
			}
		}
	}
}

func (t *stdioTransport) dispatchMessage(in *incomingMessage) {
	if w := t.removePending(in.getResponseID()); w != nil {
		w.response <- in
	}
	if response := in.buildResponse(); response != nil {
		go t.sendBestEffort(response)
	}
	id, progress := in.parseProgress()
	t.mu.Lock()
	defer t.mu.Unlock()
	if w := t.pending[id]; w != nil && len(w.progress) < cap(w.progress) {
		w.progress <- progress
	}
}

// failSolePendingRequest handles a message that is too large to parse, and whose ID is therefore unknown. If several
// requests are in flight, the affected one times out.
func (t *stdioTransport) failSolePendingRequest() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.pending) == 1 {
		for id, w := range t.pending {
			delete(t.pending, id)
			w.response <- nil
		}
	}
}
