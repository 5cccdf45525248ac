package console

import (
	"net/http"
	"testing"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
)

func TestRetireDeletesNoMoreThanThePageShowed(t *testing.T) {
	s := newScene(t, Config{Allow: allowAll})
	s.fail(envelope.Message{})
	s.get("retire?queue=q").is(http.StatusOK, `name="messages" value="1"`)
	s.fail(envelope.Message{})
	s.post("retire?queue=q&force=1&name=q&messages=1").is(http.StatusConflict, "More messages have arrived", `name="messages" value="2"`)
}

func TestRetireSeesTheConfiguredDeadLetterQueue(t *testing.T) {
	s := newScene(t, Config{})
	s.fail(envelope.Message{})
	s.must(s.conn.DeclareQueue(t.Context(), "other", broker.QueueOptions{NoDeadLetter: true}))
	s.restart(Config{Queues: []string{"other"}, DeadLetterQueues: map[string]string{"other": "q.dlq"}, Allow: allowAll})
	s.post("retire?queue=other").is(http.StatusConflict, "holds 1 dead letter")
}

func TestRetireRefusesASharedName(t *testing.T) {
	s := newScene(t, Config{Allow: allowAll})
	s.must(s.conn.DeclarePartitions(t.Context(), "q", 1, broker.QueueOptions{}))
	s.post("retire?queue=q&force=1&name=q").is(http.StatusConflict, "ackq retire q --plain")
}
