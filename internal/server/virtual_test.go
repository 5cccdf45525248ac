package server

import (
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/bubble"
)

// These tests cover what takes minutes, or cannot be done to one real node.

// A client has a broker of its own, on virtual time.
type client struct {
	*amqp.Channel
	t *testing.T
	s *Server
}

func virtually(t *testing.T, v Version, f func(c *client)) {
	bubble.Test(t, func(t *testing.T) {
		c := &client{t: t, s: New()}
		defer synctest.Wait()
		defer c.s.Close()
		c.s.SetVersion(v)
		c.dial()
		f(c)
	})
}

func (c *client) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
	synctest.Wait()
}

func (c *client) dial() {
	conn, err := amqp.DialConfig("amqp://localhost:1/", amqp.Config{Dial: func(string, string) (net.Conn, error) { return c.s.Connect() }})
	c.must(err)
	c.Channel, err = conn.Channel()
	c.must(err)
}

// declare declares q, as a quorum queue unless args say otherwise.
func (c *client) declare(args amqp.Table) {
	c.t.Helper()
	if args[argType] == nil {
		args[argType] = quorum
	}
	_, err := c.QueueDeclare("q", true, false, false, false, args)
	c.must(err)
}

func (c *client) send(priority uint8, ids string) {
	for _, id := range strings.Fields(ids) {
		c.must(c.Publish("", "q", false, false, amqp.Publishing{MessageId: id, Priority: priority}))
	}
}

func (c *client) consume(prefetch int) <-chan amqp.Delivery {
	c.must(c.Qos(prefetch, 0, false))
	deliveries, err := c.Consume("q", "", false, false, false, false, nil)
	c.must(err)
	return deliveries
}

func (c *client) wantCount(want Count) {
	c.t.Helper()
	synctest.Wait()
	if got, ok := c.s.Counts()["q"]; got != want || !ok {
		c.t.Errorf("the queue has %+v (it exists: %v), want %+v", got, ok, want)
	}
}

func TestALostNodeHoldsUpTheStandbyOn43(t *testing.T) {
	for name, tc := range map[string]struct {
		version     Version
		arg, policy int
		want        time.Duration
	}{
		"4.2":      {V42, 0, 0, 0},
		"4.3":      {V43, 0, 0, time.Minute},
		"argument": {V43, 5000, 0, 5 * time.Second},
		"policy":   {V43, 5000, 2000, 2 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			virtually(t, tc.version, func(c *client) {
				args := amqp.Table{argSingleActive: true}
				if tc.arg > 0 {
					args[argDisconnectedTimeout] = tc.arg
				}
				if tc.policy > 0 {
					c.must(c.s.SetPolicy(Policy{Definition: map[string]any{"consumer-disconnected-timeout": tc.policy}}))
				}
				c.declare(args)
				c.send(0, "a b c")
				c.consume(2)
				lost := time.Now()
				c.s.LoseNode()
				c.dial()
				deliveries := c.consume(5)
				for _, id := range []string{"a", "b", "c"} {
					if d := <-deliveries; d.MessageId != id || time.Since(lost) != tc.want {
						c.t.Errorf("got %q after %v, want %q after %v", d.MessageId, time.Since(lost), id, tc.want)
					}
				}
				c.wantCount(Count{Unacked: 3})
			})
		})
	}
}

func TestAnUpgradeKeepsQueuesAndMessages(t *testing.T) {
	virtually(t, V42, func(c *client) {
		c.declare(amqp.Table{})
		c.send(1, "held low")
		c.consume(1)
		c.send(0, "none")
		c.send(5, "high")
		c.send(9, "higher")
		if c.s.SetVersion(V42); c.IsClosed() {
			c.t.Error("the same version cut the connection")
		}
		c.s.SetVersion(V43)
		var ids []string
		waiting, _ := c.s.Messages("q")
		for _, m := range waiting {
			ids = append(ids, m.Properties.MessageID)
		}
		if got := strings.Join(ids, " "); got != "held higher high none low" {
			c.t.Errorf("the queue has %q", got)
		}
	})
}

func TestAClassicQueueHasNoTimeoutAfterAnUpgrade(t *testing.T) {
	virtually(t, V42, func(c *client) {
		c.declare(amqp.Table{argType: classic, argAckTimeout: 1000})
		c.s.SetVersion(V43)
		c.dial()
		c.send(0, "a")
		c.consume(1)
		time.Sleep(2 * ackTimeout)
		c.wantCount(Count{Unacked: 1})
	})
}

func TestWhatEndsDeadLettersThatWait(t *testing.T) {
	purge := func(c *client) {
		_, err := c.QueuePurge("q", false)
		c.must(err)
	}
	policy := func(key string, value any) func(*client) {
		return func(c *client) { c.must(c.s.SetPolicy(Policy{Definition: map[string]any{key: value}})) }
	}
	for name, tc := range map[string]struct {
		version Version
		do      func(*client)
		left    int
	}{
		"a purge on 4.2": {V42, purge, 2},
		"a purge on 4.3": {V43, purge, 0},
		"drop-head":      {V42, policy("overflow", "drop-head"), 0},
		"another policy": {V42, policy("max-length", 9), 2},
	} {
		t.Run(name, func(t *testing.T) {
			virtually(t, tc.version, func(c *client) {
				c.declare(amqp.Table{
					argTTL: 0, argDeadExchange: "missing", argDeadStrategy: "at-least-once", argOverflow: "reject-publish", argMaxLength: 1,
				})
				c.send(0, "a b refused") // the letters count toward the limit
				c.wantCount(Count{PendingDeadLetters: 2})
				tc.do(c)
				c.wantCount(Count{PendingDeadLetters: tc.left})
			})
		})
	}
}

func TestAQuorumQueueDoesNotExpireWhileAMessageIsOut(t *testing.T) {
	virtually(t, V42, func(c *client) {
		c.declare(amqp.Table{argExpires: 1000})
		c.send(0, "a")
		d, _, err := c.Get("q", false)
		c.must(err)
		time.Sleep(time.Minute)
		c.must(d.Ack(false))
		time.Sleep(999 * time.Millisecond)
		c.wantCount(Count{})
		if time.Sleep(2 * time.Millisecond); len(c.s.Counts()) > 0 {
			c.t.Error("it has not expired")
		}
	})
}

func TestATimeoutPolicyReachesWhatIsOutOn42(t *testing.T) {
	for v, want := range map[Version]Count{V42: {Ready: 1}, V43: {Unacked: 1}} {
		virtually(t, v, func(c *client) {
			c.declare(amqp.Table{})
			c.send(0, "a")
			c.consume(1)
			c.must(c.s.SetPolicy(Policy{Definition: map[string]any{"consumer-timeout": 1000}}))
			time.Sleep(2 * time.Second)
			c.wantCount(want)
		})
	}
}

func TestDelayedRetryStopsAtItsMaximum(t *testing.T) {
	virtually(t, V43, func(c *client) {
		c.declare(amqp.Table{argRetryType: "all", argRetryMin: 1000, argRetryMax: 2500})
		c.send(0, "a")
		deliveries := c.consume(1)
		d := <-deliveries
		for _, want := range []int64{1000, 2000, 2500, 2500} {
			began := time.Now()
			c.must(d.Reject(true))
			c.wantCount(Count{Delayed: 1})
			if d = <-deliveries; time.Since(began) != millis(want) {
				c.t.Errorf("it came back after %v, want %d ms", time.Since(began), want)
			}
		}
	})
}

func TestABadPolicyIsRefused(t *testing.T) {
	s := New()
	defer s.Close()
	limit := map[string]any{"max-length": 1}
	for want, p := range map[string]Policy{
		"missing closing )":           {Pattern: "(", Definition: limit},
		`cannot apply to "queue"`:     {ApplyTo: "queue", Definition: limit},
		"definition is empty":         {},
		`"delayed-retry-min" is not`:  {Definition: map[string]any{"delayed-retry-min": 1}},
		`"consumer-timeout" is not`:   {Operator: true, Definition: map[string]any{"consumer-timeout": 1}},
		"0 is not a valid expires":    {Definition: map[string]any{"expires": 0}},
		`"5" is not a valid max-len`:  {Definition: map[string]any{"max-length": "5"}},
		`"1w" is not a valid max-age`: {Definition: map[string]any{"max-age": "1w"}},
	} {
		if err := s.SetPolicy(p); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
