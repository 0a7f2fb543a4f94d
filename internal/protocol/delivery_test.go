package protocol

import (
	"net/http"
	"slices"
	"testing"
)

func TestDeliveryNamesTheRepliesThatTheAgentMissed(t *testing.T) {
	var tracker DeliveryTracker
	header := http.Header{UnansweredHeader: {"7"}}
	delivered, lost := tracker.StartRequest(header), tracker.StartRequest(header)
	tracker.MarkResponseLost(lost)
	tracker.StartRequest(header)
	delivery, later := ParseDelivery(header), tracker.StartRequest(header)
	for name, c := range map[string]struct {
		requestID int64
		expected  bool
	}{
		"a delivered request": {delivered, false}, "a lost reply": {lost, true}, "a later request": {later, true},
		"an ID that the agent supplied": {7, false}, "a request with no ID": {0, false},
	} {
		t.Run(name, func(t *testing.T) {
			if missed := delivery.HasMissedResponse(c.requestID); missed != c.expected {
				t.Errorf("got missed = %t for %+v, expected %t", missed, delivery, c.expected)
			}
			if ParseDelivery(http.Header{}).HasMissedResponse(c.requestID) {
				t.Error("a request with no headers reports a missed reply")
			}
		})
	}
}

func FuzzParseDelivery(f *testing.F) {
	f.Add("12", "3,-4,x,,99999999999999999999")
	f.Fuzz(func(t *testing.T, requestID, unanswered string) {
		delivery := ParseDelivery(http.Header{RequestIDHeader: {requestID}, UnansweredHeader: {unanswered}})
		if delivery.RequestID < 0 || len(delivery.Unanswered) > maxUnanswered || slices.ContainsFunc(delivery.Unanswered, func(id int64) bool { return id <= 0 }) {
			t.Errorf("got %+v", delivery)
		}
	})
}
