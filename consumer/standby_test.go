package consumer_test

import (
	"strings"
	"testing"
	"time"

	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/internal/server"
)

func (f *fleet) wantReason(c *consumer.Consumer, word, text string) {
	f.t.Helper()
	if s := c.Status(); !s.Ready() || s.Err != nil || s.WaitingFor != word || !strings.Contains(s.Reason, text) {
		f.t.Errorf("the status is %+v, want a ready one that waits for %q", s, word)
	}
}

func TestAStandbySaysThatMessagesWaitForTheActiveConsumer(t *testing.T) {
	onFleet(t, server.V43, func(t *testing.T, f *fleet) {
		f.cfg.Key = oneKey
		f.consumer()
		active := f.plain()
		f.must(active.Qos(1, 0, false))
		_, err := active.Consume("q", "", false, false, false, false, nil)
		f.must(err)
		c := f.start(hang(0))
		time.Sleep(10 * time.Second)
		f.wantReason(c, "", "")

		f.publish(0, 3)
		time.Sleep(10 * time.Second)
		f.wantReason(c, "standby", "3 messages wait")

		f.must(active.Close())
		f.finish(time.Minute)
		f.wantReason(c, "", "")
	})
}

func TestAConsumerSaysThatWhatItHeldOnALostNodeHasNotComeBack(t *testing.T) {
	onFleet(t, server.V42, func(t *testing.T, f *fleet) {
		f.cfg.Key = oneKey
		c := f.start(hang(1))
		f.SetVersion(server.V43) // so the queue waits the broker's 60 s
		f.publish(0, 0)
		time.Sleep(time.Minute)
		f.wantReason(c, "", "")
		f.LoseNode()
		time.Sleep(55 * time.Second)
		f.wantReason(c, "standby", "have not come back")
		f.finish(10 * time.Second)
		f.wantReason(c, "", "")
	})
}
