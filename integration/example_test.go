package integration_test

import (
	"context"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/integration/internal/rig"
)

const workerExampleOutput = `published 10 orders
order-01 attempt 1: acked
order-02 attempt 1: acked
order-03 attempt 1: retried
order-04 attempt 1: acked
order-05 attempt 1: dead-lettered
order-06 attempt 1: acked
order-07 attempt 1: retried
order-08 attempt 1: acked
order-09 attempt 1: dead-lettered
order-10 attempt 1: acked
order-03 attempt 2: acked
order-07 attempt 2: acked
8 acked, 2 retried, 2 dead-lettered
in the dead-letter queue: order-05 (card declined)
in the dead-letter queue: order-09 (card declined)
`

func TestWorkerExample(t *testing.T) {
	t.Parallel()
	url := mq.URL(t)
	program := build(t, "examples/worker")
	ctx, cancel := context.WithTimeout(context.Background(), 2*rig.Timeout)
	defer cancel()

	for _, args := range [][]string{{"-url", url}, nil} {
		var logs strings.Builder
		cmd := exec.CommandContext(ctx, program, args...)
		cmd.Stderr = &logs
		out, err := cmd.Output()
		if err != nil || string(out) != workerExampleOutput {
			t.Fatalf("it ended with %v and printed\n%s\nwant\n%s\nIt logged\n%s", err, out, workerExampleOutput, &logs)
		}

		queue := regexp.MustCompile(`ackq-example-\w+`).FindString(logs.String())
		if queue == "" {
			t.Fatalf("the warnings about dead letters do not name the queue:\n%s", &logs)
		}
		for _, name := range append(rig.DelayQueues(queue), queue, queue+".dlq", queue+".suspects") {
			if mq.Exists(t, name) {
				t.Errorf("it left the queue %s behind", name)
			}
		}
		if mq.Channel(t).ExchangeDeclarePassive(queue+".dlx", amqp.ExchangeFanout, true, false, false, false, nil) == nil {
			t.Errorf("it left the exchange %s.dlx behind", queue)
		}
	}
}

func TestReplayExample(t *testing.T) {
	t.Parallel()
	const since = "  2 boiler deploy\n  3 boiler 68.7\n  4 boiler 68.9\n"
	const want = "from the first message:\n  0 boiler 20.1\n  1 boiler 20.3\n" + since + "again, from the time of the deploy:\n" + since
	program := build(t, "examples/replay")
	for _, args := range [][]string{{"-url", mq.URL(t)}, nil} {
		if out, err := exec.Command(program, args...).CombinedOutput(); err != nil || string(out) != want {
			t.Errorf("it ended with %v and printed\n%s", err, out)
		}
	}
}

func TestPaymentsExample(t *testing.T) {
	t.Parallel()
	const want = "published 3 transfers, each twice\ntransfer-1: ann paid bob 3000\ntransfer-2: bob paid cy 500\ntransfer-3: cy paid ann 1250\n" +
		"ann has 8250\nbob has 12500\ncy has 9250\n"
	if out, err := exec.Command(build(t, "examples/payments")).CombinedOutput(); err != nil || string(out) != want {
		t.Errorf("it ended with %v and printed\n%s", err, out)
	}
}
