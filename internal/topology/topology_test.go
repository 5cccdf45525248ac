package topology

import (
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

type options = Options[string, bindingFields]

func TestTiers(t *testing.T) {
	for delay, want := range map[time.Duration]string{
		0: "125ms", 125 * time.Millisecond: "125ms", 125*time.Millisecond + 1: "250ms", 501 * time.Millisecond: "1s",
		time.Minute: "64s", 7 * 24 * time.Hour: "1048576s", math.MaxInt64: "268435456s",
	} {
		if got := DelayQueueName("q", Tier(delay)); got != "q.retry."+want {
			t.Errorf("%v waits in %s, want tier %s", delay, got, want)
		}
	}
	if n := len(DelayQueueName(strings.Repeat("q", MaxQueueName), MaxDelay)); n != 255 {
		t.Errorf("the longest name has %d bytes", n)
	}
}

// These are a stored format: a change here breaks queues that exist.
func TestStoredArguments(t *testing.T) {
	const limit = int64(2147483647)
	queue := func(o options) Queue {
		q, err := NewQueue("q", o)
		if err != nil {
			t.Fatal(err)
		}
		return q
	}
	dlx, dlq := DeadLetterTopology("q")
	if dlx.Name != "q.dlx" || dlx.Kind != "fanout" || dlq.Name != "q.dlq" || dlq.Bindings[0].Exchange != "q.dlx" {
		t.Errorf("parking is %+v and %+v", dlx, dlq)
	}
	for name, c := range map[string]struct {
		got  Queue
		want amqp.Table
	}{
		"default": {queue(options{}), amqp.Table{
			"x-queue-type": "quorum", "x-delivery-limit": limit, "x-dead-letter-exchange": "q.dlx",
			"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish",
		}},
		"delay": {DelayQueue("q", 2*time.Second), amqp.Table{
			"x-queue-type": "quorum", "x-delivery-limit": limit, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "q",
			"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish", "x-message-ttl": int64(2000),
		}},
		"dead letters": {dlq, amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": limit, "x-overflow": "reject-publish"}},
		"NoDeadLetter": {queue(options{NoDeadLetter: true}), amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": limit}},
		"classic":      {queue(options{Type: Classic}), amqp.Table{"x-queue-type": "classic", "x-dead-letter-exchange": "q.dlx"}},
		"Exclusive":    {queue(options{Exclusive: true}), amqp.Table{"x-queue-type": "classic"}},
		"AutoDelete":   {queue(options{AutoDelete: true}), amqp.Table{"x-queue-type": "classic"}},
		"DropOldest": {queue(options{MaxLength: 1, DropOldest: true, Args: map[string]any{"x-delivery-limit": 4}}), amqp.Table{
			"x-queue-type": "quorum", "x-delivery-limit": int64(4), "x-dead-letter-exchange": "q.dlx",
			"x-overflow": "drop-head", "x-max-length": int64(1),
		}},
		"the rest": {queue(options{
			Type: Classic, SingleActiveConsumer: true, MaxPriority: 3, MaxBytes: 9, MessageTTL: 1, AckTimeout: time.Minute,
			DeadLetterExchange: "x", DeadLetterKey: "k",
		}), amqp.Table{
			"x-queue-type": "classic", "x-single-active-consumer": true, "x-max-priority": int64(3), "x-max-length-bytes": int64(9),
			"x-overflow": "reject-publish", "x-message-ttl": int64(1), "x-consumer-timeout": int64(60000),
			"x-dead-letter-exchange": "x", "x-dead-letter-routing-key": "k",
		}},
	} {
		if q := c.got; !maps.Equal(q.Args, c.want) || q.Durable == q.Exclusive || q.HasDeadLetterQueue != (c.want[ArgDeadExchange] == "q.dlx") {
			t.Errorf("%s is %+v, want %v", name, q, c.want)
		}
	}
	if got := queue(options{MaxLength: 1}).Required; !slices.Equal(got, []string{ArgMaxLength}) {
		t.Errorf("MaxLength requires %q", got)
	}
}

func TestNewQueueNamesTheOption(t *testing.T) {
	for want, o := range map[string]options{
		"unknown Type":             {Type: "stream"},
		"cannot be Exclusive":      {Type: Quorum, Exclusive: true},
		"MaxPriority needs":        {MaxPriority: 1},
		"MaxBytes cannot":          {MaxBytes: -1},
		"AckTimeout cannot":        {AckTimeout: -1},
		"DropOldest needs":         {DropOldest: true},
		"contradict":               {NoDeadLetter: true, DeadLetterExchange: "x"},
		"DeadLetterKey needs":      {DeadLetterKey: "k"},
		"has a line break":         {DeadLetterExchange: "x\n"},
		"set SingleActiveConsumer": {Args: map[string]any{ArgSingleActive: true}},
		`Args["x"] is NaN`:         {Args: map[string]any{"x": math.NaN()}},
		"Bindings[0].Exchange":     {Bindings: []bindingFields{{}}},
		"Bindings[0].Key":          {Bindings: []bindingFields{{Exchange: "x", Key: "\xff"}}},
	} {
		if _, err := NewQueue("q", o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	for _, name := range []string{"", "q\r", "q\xff", strings.Repeat("q", MaxQueueName+1)} {
		if _, err := NewQueue(name, options{}); err == nil {
			t.Errorf("the name %q was accepted", name)
		}
	}
}
