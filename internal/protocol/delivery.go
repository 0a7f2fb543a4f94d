package protocol

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// A gateway cannot know whether its response reached the agent. These headers of an MCP request let the sidecar tell it.
const (
	// RequestIDHeader carries Delivery.RequestID.
	RequestIDHeader = "Sallyport-Request-Id"
	// UnansweredHeader carries Delivery.Unanswered, separated by commas.
	UnansweredHeader = "Sallyport-Unanswered"
)

const (
	maxUnanswered = 256
	// unansweredTTL is the time for which the gateway keeps an invocation that has no idempotency key.
	unansweredTTL = time.Hour
)

// Delivery holds the delivery headers of one request. It is the zero value for an older sidecar, which sends none.
type Delivery struct {
	// RequestID is positive, and greater than that of each earlier request of the pod.
	RequestID int64
	// Unanswered are the IDs of recent requests whose response the agent did not receive.
	Unanswered []int64
}

// ParseDelivery reads a Delivery from header. It ignores an ID that is not a positive integer.
func ParseDelivery(header http.Header) Delivery {
	delivery := Delivery{RequestID: parseRequestID(header.Get(RequestIDHeader))}
	for text := range strings.SplitSeq(header.Get(UnansweredHeader), ",") {
		if id := parseRequestID(text); id != 0 && len(delivery.Unanswered) < maxUnanswered {
			delivery.Unanswered = append(delivery.Unanswered, id)
		}
	}
	return delivery
}

func parseRequestID(text string) int64 {
	if text == "" {
		return 0
	}
	if id, err := strconv.ParseInt(text, 10, 64); err == nil && id > 0 {
		return id
	}
	return 0
}

// HasMissedResponse reports whether the agent sent this request without having received the response to the request
// requestID: that response was lost, or this request is the older one and was delayed.
func (d Delivery) HasMissedResponse(requestID int64) bool {
	return d.RequestID != 0 && d.RequestID <= requestID || slices.Contains(d.Unanswered, requestID)
}

// DeliveryTracker numbers the requests of one pod, and remembers which got no response. Its zero value is ready for use.
type DeliveryTracker struct {
	mu         sync.Mutex
	lastID     int64
	unanswered []unansweredRequest
}

type unansweredRequest struct {
	id      int64
	expires time.Time
}

// StartRequest sets the Delivery of a new request in header, and returns its ID.
func (t *DeliveryTracker) StartRequest(header http.Header) (requestID int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// An ID derived from the time keeps increasing across a restart of the sidecar.
	now := time.Now()
	t.lastID = max(t.lastID+1, now.UnixMicro())
	header.Set(RequestIDHeader, strconv.FormatInt(t.lastID, 10))
	header.Del(UnansweredHeader)
	t.unanswered = slices.DeleteFunc(t.unanswered, func(request unansweredRequest) bool { return now.After(request.expires) })
	if len(t.unanswered) > 0 {
		var ids []byte
		for _, request := range t.unanswered {
			ids = strconv.AppendInt(append(ids, ','), request.id, 10)
		}
		header.Set(UnansweredHeader, string(ids[1:]))
	}
	return t.lastID
}

// MarkResponseLost records that the request requestID may have reached a gateway, and that the agent got no response to it.
func (t *DeliveryTracker) MarkResponseLost(requestID int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.unanswered) == maxUnanswered {
		t.unanswered = slices.Delete(t.unanswered, 0, 1)
	}
	t.unanswered = append(t.unanswered, unansweredRequest{requestID, time.Now().Add(unansweredTTL)})
}
