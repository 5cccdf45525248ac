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
func fill(c *channels, u purpose) (n int, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for ; ; n++ {
		if err := c.acquire(ctx, u); err != nil {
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
				if err := b.reserve(t.Context(), reservedCount{}, reservedCount{dedicated: own, spareUsers: 1}, limit); err != nil {
					t.Fatal(err)
				}
				for _, step := range []struct {
					use   purpose
					least int
				}{{userOwned, (limit - 1 - own) / 2}, {unreserved, 1}, {reserved, own}, {shortLived, 1}} {
					if n, err := fill(c, step.use); n < step.least || !errors.Is(err, amqp.ErrChannelMax) {
						t.Errorf("with %d of %d reserved, use %d got %d: %v", own, limit, step.use, n, err)
					}
				}
				if open := c.count[userOwned] + c.count[unreserved] + c.count[reserved] + c.count[shortLived]; open != limit {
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
		if n, err := fill(b.begin(4), shortLived); n != 4 || !errors.Is(err, amqp.ErrClosed) {
			t.Errorf("got %d, then %v", n, err)
		}
	})
}

func TestAReservationWaitsForBorrowedChannels(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		b := newBudget("consume")
		c := b.begin(2)
		_, _ = fill(c, userOwned)
		if err := b.reserve(t.Context(), reservedCount{}, reservedCount{dedicated: 1}, 2); err == nil || b.reserved != (reservedCount{}) {
			t.Fatalf("got %v, with %+v reserved", err, b.reserved)
		}
		time.AfterFunc(time.Second, func() { b.update(func() { c.count[userOwned]-- }) })
		if err := b.reserve(t.Context(), reservedCount{}, reservedCount{dedicated: 1}, 2); err != nil {
			t.Fatal(err)
		}
	})
}
