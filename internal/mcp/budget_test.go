package mcp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// recordingBudget denies a charge over limit.
type recordingBudget struct{ size, peak, limit int64 }

func (b *recordingBudget) Resize(_ context.Context, size, _ int64) error {
	if size > b.limit {
		return errors.New("no memory is free")
	}
	b.size, b.peak = size, max(b.peak, size)
	return nil
}

func TestOnlyTheRetainedPartOfAStreamIsCharged(t *testing.T) {
	const discardedBytes, resultBytes = 3 << 20, 200 << 10
	filler := strings.Repeat("x", 1<<10)
	response := `data: {"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"` + strings.Repeat("x", resultBytes) + `"}]}}` + "\n\n"
	for name, discarded := range map[string]string{
		"log messages": `data: {"jsonrpc":"2.0","method":"notifications/message","params":{"data":"` + filler + `"}}` + "\n\n",
		"comments":     ": " + filler + "\n",
		"other events": "event: log\ndata: " + filler + "\n\n",
	} {
		t.Run(name, func(t *testing.T) {
			budget := &recordingBudget{limit: 1 << 30}
			stream := io.NopCloser(strings.NewReader(strings.Repeat(discarded, discardedBytes/len(filler)) + response))
			if _, err := new(httpTransport).readEventStream(t.Context(), &session{}, &outgoingMessage{id: 1, call: &Request{Budget: budget}}, stream); err != nil {
				t.Fatal(err)
			}
			if budget.size < resultBytes || budget.peak > 4*resultBytes {
				t.Errorf("charged %d bytes at the end and %d at the peak, for a result of %d", budget.size, budget.peak, resultBytes)
			}
		})
	}
}

func TestRequestIsChargedForReceivedBytesOnly(t *testing.T) {
	for _, test := range []struct{ receivedBytes, expectedCharge int64 }{{8 << 10, 0}, {1 << 20, 2 << 20}} {
		t.Run(fmt.Sprint(test.receivedBytes), func(t *testing.T) {
			budget := &recordingBudget{limit: 1 << 30}
			body := io.NopCloser(strings.NewReader(strings.Repeat(" ", int(test.receivedBytes))))
			_, err := readAll(MeterBody(t.Context(), body, MaxRequestBytes, MaxRequestBytes, budget), MaxRequestBytes, MaxRequestBytes)
			if err == nil || budget.peak != test.expectedCharge {
				t.Errorf("charged %d bytes (%v), expected %d and an error", budget.peak, err, test.expectedCharge)
			}
		})
	}
}

func TestRequestOverBudgetGets429WithRetryAfter(t *testing.T) {
	for limit, expectedStatus := range map[int64]int{0: http.StatusTooManyRequests, 1 << 30: http.StatusOK} {
		t.Run(fmt.Sprint(expectedStatus), func(t *testing.T) {
			request := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"ping"}`+strings.Repeat(" ", 1<<20)))
			request.Header.Set("Content-Type", typeJSON)
			request.Body = MeterBody(t.Context(), request.Body, request.ContentLength, MaxRequestBytes, &recordingBudget{limit: limit})
			response := httptest.NewRecorder()
			Serve(response, request, nil)
			denied := response.Header().Get("Retry-After") == "1" && strings.Contains(response.Body.String(), "LIMIT_EXCEEDED: no memory is free")
			if response.Code != expectedStatus || denied != (limit == 0) {
				t.Errorf("got %d %v %s", response.Code, response.Header(), response.Body)
			}
		})
	}
}
