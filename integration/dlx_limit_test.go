package integration_test

import (
	"reflect"
	"slices"
	"strconv"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/integration/internal/rig"
)

func letterIDs(letters []*dlx.Letter) (ids []string) {
	for _, l := range letters {
		ids = append(ids, l.ID)
	}
	return ids
}

// fillDead parks n letters without a worker.
func (b *policyBed) fillDead(n int) (ids []string) {
	b.t.Helper()
	letters := make([]amqp.Publishing, n)
	for i := range n {
		ids = append(ids, strconv.Itoa(i))
		letters[i] = dlxLetter(b.queue, ids[i], []byte(ids[i]))
	}
	b.mq.Publish(b.t, "", b.dlq, letters...)
	return ids
}

func (b *policyBed) wantLetters(want []string) {
	b.t.Helper()
	if got := letterIDs(b.browse(dlx.Filter{})); !slices.Equal(got, want) {
		b.t.Fatalf("the letters are %v, want %v", got, want)
	}
}

func TestLookingLeavesEachKindOfLetterAsItWas(t *testing.T) {
	t.Parallel()
	for _, limit := range []int{0, 1, 5} {
		t.Run(strconv.Itoa(limit), func(t *testing.T) {
			b := newPolicyBed(t)
			b.releasedParking()
			b.must(b.consumer().Close(b.ctx))
			mq.SetPolicy(t, b.vhost, rig.Policy{Pattern: "^payments", Definition: definition{"delivery-limit": limit}})
			sent := amqp.Publishing{Body: []byte("x"), Headers: amqp.Table{"tenant": "acme"}, Type: "charge", DeliveryMode: amqp.Persistent}
			b.fillDead(1)
			sent.MessageId, sent.Expiration = "by the broker", "0"
			b.mq.Publish(t, "", b.queue, sent)
			b.parked(2)
			sent.MessageId, sent.Expiration = "no record", "3600000"
			b.mq.Publish(t, b.queue+".dlx", "order.paid", sent)

			first := b.browse(dlx.Filter{})
			if len(first) != 3 || first[0].Reason != dlx.Failed || first[1].Reason != dlx.Expired || first[2].Reason != dlx.Unknown {
				t.Fatalf("the letters are %+v", first)
			}
			for look := range 7 {
				for _, l := range b.browse(dlx.Filter{Limit: look % 2}) {
					l.Body[0]++ // it is the caller's
				}
			}
			last := b.browse(dlx.Filter{})
			if len(last) != 3 {
				t.Fatalf("%d of 3 letters are left", len(last))
			}
			for i := range first {
				if !reflect.DeepEqual(first[i], last[i]) {
					t.Errorf("a letter changed from\n%+v to\n%+v", first[i], last[i])
				}
			}
		})
	}
}

func TestFailedAndPartialOperationsWearOutNoLetter(t *testing.T) {
	b := newPolicyBed(t)
	b.releasedParking()
	b.policy(definition{"delivery-limit": 3})
	ids := b.fillDead(100)
	for range 5 { // there is no queue to replay to
		if n, err := b.dead().Replay(b.ctx, dlx.Filter{}); n != 0 || err == nil {
			t.Fatalf("Replay returned %d, %v", n, err)
		}
	}
	slices.Sort(ids)
	if got := letterIDs(b.browse(dlx.Filter{})); !slices.Equal(slices.Sorted(slices.Values(got)), ids) {
		t.Fatalf("the letters are %v", got)
	}
	ids = letterIDs(b.browse(dlx.Filter{}))
	for range 5 {
		n, err := b.dead().Purge(b.ctx, dlx.Filter{Match: func(l *dlx.Letter) bool { return l.ID == ids[40] }})
		if b.must(err); n != 1 {
			t.Fatalf("%d were purged", n)
		}
		ids = slices.Delete(ids, 40, 41)
	}
	b.wantLetters(ids)
}

func TestLookingAtAFullQueueDestroysNoLetter(t *testing.T) {
	b := newPolicyBed(t)
	b.must(b.consumer().Close(b.ctx))
	ids := b.fillDead(100)
	b.policy(definition{"delivery-limit": 2, "max-length": 99})
	for range 6 {
		b.wantLetters(ids)
	}
}

func TestLookingIsSafeUnderTheQueuesOwnLimit(t *testing.T) {
	b := newPolicyBed(t)
	b.mq.Declare(t, b.dlq, "quorum", nil) // 20 on RabbitMQ 4
	ids := b.fillDead(3)
	for range 23 {
		b.wantLetters(ids)
	}
}

func TestWithNoLimitLookingCopiesNothing(t *testing.T) {
	b := newPolicyBed(t)
	b.releasedParking()
	ids := b.fillDead(2)
	for range 4 {
		b.wantLetters(ids)
	}
	if count := b.mq.Take(t, b.dlq, 1)[0].Headers["x-delivery-count"]; count != int64(4) {
		t.Errorf("the first letter's delivery count is %v", count)
	}
}

func TestAnUnreadableLetterOutlastsADeliveryLimit(t *testing.T) {
	b := newPolicyBed(t)
	b.releasedParking()
	b.policy(definition{"delivery-limit": 3})
	var ids []string
	for _, c := range unreadableCases() {
		b.mq.Publish(t, "", b.dlq, c.message)
		ids = append(ids, c.message.MessageId)
	}
	for look := range 6 {
		b.wantLetters(ids)
		if look == 2 && b.logs.Count("lacks") > 0 {
			t.Errorf("headers were given up before the limit:\n%s", b.logs)
		}
	}
	for _, l := range b.browse(dlx.Filter{}) {
		if !l.Unreadable || string(l.Body) != "body of "+l.ID || b.logs.Count("lacks") == 0 {
			t.Errorf("%s has the body %q and the error %q, and the log is\n%s", l.ID, l.Body, l.Error, b.logs)
		}
	}
}

// login replaces the Conn with one of a new user who has these permissions.
func (b *policyBed) login(configure, write, read string) {
	b.t.Helper()
	mq.CallManagementAPI(b.t, "PUT", map[string]string{"password": "secret", "tags": ""}, "users", b.vhost)
	b.t.Cleanup(func() { mq.CallManagementAPI(b.t, "DELETE", nil, "users", b.vhost) })
	mq.CallManagementAPI(b.t, "PUT", map[string]string{"configure": configure, "write": write, "read": read}, "permissions", b.vhost, b.vhost)
	b.conn = b.dial(mq.URLFor(b.t, b.vhost, "secret", b.vhost))
}

func TestLookingIsSafeWithAWorkersPermissions(t *testing.T) {
	b := newPolicyBed(t)
	b.releasedParking()
	b.policy(definition{"delivery-limit": 2})
	ids := b.fillDead(3)
	const names = `^payments(\.dlx|\.dlq|\.retry\..*|\.suspects)?$`
	b.login(names, names+`|^amq\.default$`, names)
	for range 5 {
		b.wantLetters(ids)
	}
}

func TestAReaderWhoCannotMeasureTheLimitIsWarned(t *testing.T) {
	b := newPolicyBed(t)
	b.releasedParking()
	ids := b.fillDead(3)
	b.login("^$", "^$", `^payments\.dlq$`)
	b.wantLetters(ids)
	b.wantLetters(ids)
	if n := b.logs.Count("cannot tell whether a delivery limit"); n != 1 {
		t.Errorf("%d warnings in\n%s", n, b.logs)
	}
}
