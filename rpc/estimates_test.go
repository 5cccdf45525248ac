package rpc

import (
	"strconv"
	"testing"
	"time"

	"github.com/ackq/ackq/envelope"
)

func TestEstimatesKeepOnlyTheLatest(t *testing.T) {
	var s estimates
	attempt := func(id, number int) *envelope.Envelope {
		return &envelope.Envelope{Message: envelope.Message{CorrelationID: strconv.Itoa(id)}, Attempt: number}
	}
	const n = 3*maxEstimates + 1
	for id := range n {
		s.keep(attempt(id, 1), time.Now())
	}
	if _, ok := s.take(attempt(n-maxEstimates, 2)); !ok || len(s.newer)+len(s.older) > 2*maxEstimates {
		t.Errorf("found: %v, among %d", ok, len(s.newer)+len(s.older))
	}
}
