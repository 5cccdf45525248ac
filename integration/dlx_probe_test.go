package integration_test

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/integration/internal/rig"
)

func TestTheLimitOfADeadLetterQueueWithAnotherNameIsFound(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"payments.dead", "dlq"} {
		t.Run(name, func(t *testing.T) {
			b := newPolicyBed(t)
			b.dlq = name
			b.releasedParking()
			mq.SetPolicy(t, b.vhost, rig.Policy{Name: "limit", Pattern: `(\.dead|dlq)$`, Definition: definition{"delivery-limit": 2}})
			mq.SetPolicy(t, b.vhost, rig.Policy{Name: "shield", Pattern: `\.dlq$`, Priority: 1000, Definition: definition{"overflow": "reject-publish"}})
			b.fillDead(3)
			dead, err := dlx.New(b.ctx, b.conn, dlx.Config{Queue: b.queue, DeadLetterQueue: name})
			b.must(err)
			for look := range 5 {
				if n, err := dead.Count(b.ctx, dlx.Filter{}); n != 3 || err != nil {
					t.Fatalf("look %d found %d letters: %v", look, n, err)
				}
			}
		})
	}
}

func TestMeasuringTheLimitDeadLettersNothing(t *testing.T) {
	b := newPolicyBed(t)
	b.releasedParking()
	b.mq.Declare(t, "other", "quorum", nil)
	b.policy(definition{"delivery-limit": 2, "dead-letter-exchange": "", "dead-letter-routing-key": "other"})
	ids := b.fillDead(3)
	for range 5 {
		b.wantLetters(ids)
	}
	if n := b.mq.Ready(t, "other"); n != 0 {
		t.Errorf("%d messages have reached another queue", n)
	}
}

func TestRenewalShowsLettersOfEveryPriorityOnce(t *testing.T) {
	t.Parallel()
	for _, limit := range []int{0, 1, 2} {
		t.Run(strconv.Itoa(limit), func(t *testing.T) {
			b := newPolicyBed(t)
			b.releasedParking()
			b.policy(definition{"delivery-limit": limit})
			var ids []string
			for i := range 40 {
				ids = append(ids, fmt.Sprintf("%02d", i))
				letter := dlxLetter(b.queue, ids[i], nil)
				letter.Priority = []uint8{9, 0, 9, 2}[i%4]
				b.mq.Publish(t, "", b.dlq, letter)
			}
			for look := range 5 {
				if got := letterIDs(b.browse(dlx.Filter{})); !slices.Equal(slices.Sorted(slices.Values(got)), ids) {
					t.Fatalf("look %d found %v", look, got)
				}
				b.browse(dlx.Filter{Limit: 1})
			}
		})
	}
}

func TestWithNoLimitAnUnreadableLetterKeepsItsHeaders(t *testing.T) {
	b := newPolicyBed(t)
	b.releasedParking()
	b.mq.Publish(t, "", b.dlq, unreadableCases()[0].message)
	b.must(b.conn.WithChannel(b.ctx, func(ch *amqp.Channel) error {
		for range 197 { // to just below what a probe measures
			d, _, err := ch.Get(b.dlq, false)
			if err = cmp.Or(err, ch.Reject(d.DeliveryTag, true)); err != nil {
				return err
			}
		}
		return nil
	}))
	b.parked(1)
	for range 6 {
		b.wantLetters([]string{"deep"})
	}
	if b.logs.Count("lacks") > 0 {
		t.Errorf("headers were given up:\n%s", b.logs)
	}
}

func TestLettersThatCannotBeRenewedAreReportedThoughTheLoopEndsEarly(t *testing.T) {
	b := newPolicyBed(t)
	b.must(b.consumer().Close(b.ctx))
	b.mq.Publish(t, "", b.dlq, slices.Repeat([]amqp.Publishing{dlxLetter(b.queue, "a", nil)}, 3000)...)
	b.policy(definition{"delivery-limit": 1, "max-length": 10})
	for _, want := range []string{"were not renewed", "has dropped"} {
		for range b.dead().Browse(b.ctx, dlx.Filter{}) {
			break
		}
		if !strings.Contains(b.logs.String(), want) {
			t.Fatalf("the log lacks %q:\n%s", want, b.logs)
		}
	}
}
