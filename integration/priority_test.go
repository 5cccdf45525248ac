package integration_test

import (
	"fmt"
	"testing"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/publisher"
)

const priorityWarning = "treats Priority 0 as 4"

func TestALowPriorityDrawsOneWarningFrom43(t *testing.T) {
	t.Parallel()
	for priority := range uint8(6) {
		t.Run(fmt.Sprint(priority), func(t *testing.T) {
			t.Parallel()
			queue := mq.Queue(t)
			conn, logs := dialConn(t, broker.Dialer{}, mq.URL(t))
			mq.Declare(t, queue, "quorum", nil)
			pub := pubNew(t, conn, publisher.Config{})
			for _, m := range []envelope.Message{{ID: "a", Priority: priority}, {ID: "none"}, {ID: "b", Priority: priority}} {
				dialMust(t, pub.Publish(dialCtx(t, rig.Timeout), queue, m))
			}

			order, warnings := []string{"a", "none", "b"}, 0
			switch from43 := mq.AtLeast(t, 4, 3); {
			case priority == 5 && mq.AtLeast(t, 4, 0):
				order = []string{"a", "b", "none"}
			case priority == 4 && from43:
				warnings = 1
			case priority > 0 && from43:
				order, warnings = []string{"none", "a", "b"}, 1
			}
			if pubWantIDs(t, queue, order...); logs.Count(priorityWarning) != warnings {
				t.Errorf("%d warnings, want %d", logs.Count(priorityWarning), warnings)
			}
		})
	}
}

func TestThePriorityWarningFollowsAnUpgrade(t *testing.T) {
	t.Parallel()
	b := ackqtest.NewBroker()
	t.Cleanup(b.Close)
	conn, logs := dialConn(t, broker.Dialer{}, b.URL)
	ctx := dialCtx(t, rig.Timeout)
	dialMust(t, conn.DeclareQueue(ctx, "q", broker.QueueOptions{}))
	pub := pubNew(t, conn, publisher.Config{})
	for warnings, version := range []ackqtest.Version{ackqtest.RabbitMQ42, ackqtest.RabbitMQ43} {
		b.SetVersion(version)
		receipt, err := pub.Send(ctx, "q", envelope.Message{Priority: 1})
		dialMust(t, err)
		if dialMust(t, receipt.Wait(ctx)); logs.Count(priorityWarning) != warnings {
			t.Errorf("%d warnings, want %d", logs.Count(priorityWarning), warnings)
		}
	}
}
