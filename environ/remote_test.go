package environ_test

import (
	"strings"
	"testing"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/environ"
	"github.com/ackq/ackq/stream"
)

func TestRemoteControl(t *testing.T) {
	on, off := parse(t, "ACKQ_REMOTE_CONTROL=true"), parse(t, "ACKQ_REMOTE_CONTROL=0")
	same(t, on.Consumer, consumer.Config{Queue: "q"}, consumer.Config{Queue: "q", RemoteControl: true})
	same(t, on.Stream, stream.Config{Stream: "q"}, stream.Config{Stream: "q", RemoteControl: true})
	same(t, off.Consumer, consumer.Config{Queue: "q", RemoteControl: true}, consumer.Config{Queue: "q"})
	unnamed := consumer.Config{QueueOptions: broker.QueueOptions{Exclusive: true}}
	same(t, on.Consumer, unnamed, unnamed)

	unnamed.RemoteControl = true
	if _, err := on.Consumer(unnamed); err == nil || !strings.Contains(err.Error(), "Config.RemoteControl needs a name") {
		t.Errorf("for an unnamed queue the error is %v", err)
	}
	for _, mistake := range []string{"ACKQ_REMOTE_CONTROL=maybe", "ACKQ_REMOTE_CONTOL=true"} {
		if _, err := environ.Parse([]string{mistake}); err == nil || !strings.Contains(err.Error(), "ACKQ_REMOTE_CONTROL") {
			t.Errorf("for %s the error is %v", mistake, err)
		}
	}
}
