package link

import (
	"context"
	"errors"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/bubble"
)

// fill takes channels for u until one is not to be had, and returns how many and why.
func fill(c *channels, u use) (n int, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for ; ; n++ {
		if err := c.take(ctx, u); err != nil {
			return n, err
		}
	}
}

func TestWhatIsReservedCanBeOpenedWhateverCameFirst(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		for limit := 3; limit <= 12; limit++ {
			for own := 1; own <= limit-2; own++ {
				b := newBudget("consume")
				c := b.begin(limit)
				if err := b.reserve(t.Context(), claim{}, claim{own: own, sharers: 1}, limit); err != nil {
					t.Fatal(err)
				}
				for _, step := range []struct {
					use   use
					least int
				}{{lent, (limit - 1 - own) / 2}, {spare, 1}, {reserved, own}, {brief, 1}} {
					if n, err := fill(c, step.use); n < step.least || !errors.Is(err, amqp.ErrChannelMax) {
						t.Errorf("with %d of %d reserved, use %d got %d: %v", own, limit, step.use, n, err)
					}
				}
				if open := c.count[lent] + c.count[spare] + c.count[reserved] + c.count[brief]; open != limit {
					t.Errorf("%d of %d are open", open, limit)
				}
			}
		}
	})
}

func TestAWaitForAChannelEndsWithTheSession(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		b := newBudget("consume")
		time.AfterFunc(time.Second, b.end)
		if n, err := fill(b.begin(4), brief); n != 4 || !errors.Is(err, amqp.ErrClosed) {
			t.Errorf("got %d, then %v", n, err)
		}
	})
}

func TestAReservationWaitsForBorrowedChannels(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		b := newBudget("consume")
		c := b.begin(2)
		_, _ = fill(c, lent)
		if err := b.reserve(t.Context(), claim{}, claim{own: 1}, 2); err == nil || b.reserved != (claim{}) {
			t.Fatalf("got %v, with %+v reserved", err, b.reserved)
		}
		time.AfterFunc(time.Second, func() { b.update(func() { c.count[lent]-- }) })
		if err := b.reserve(t.Context(), claim{}, claim{own: 1}, 2); err != nil {
			t.Fatal(err)
		}
	})
}
