package dlx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/pipe"
)

// spareRequeues is how many requeues a letter must have left after this operation. They
// are for operations that a crash or a lost connection interrupts.
const spareRequeues = 2

// A renewer replaces the letters that stay with new copies at the end of the same
// queue, which resets their delivery counts. It does so only near the delivery limit,
// and then for every letter, to keep their order.
type renewer struct {
	probe
	reader   *reader
	reserved *link.Reservation // for out, once the renewer has opened its own

	allowed     int64 // requeues that the queue is known to allow
	probeFailed bool

	backlog window // the letters that stay and have no copy yet
	recopy  window // see addOwnCopy
	full    bool   // the latest copies were refused

	notRenewed, dropped int // see countNotRenewed
}

// decide starts renewing if a letter that stays in the present window is near the limit.
func (r *renewer) decide(ctx context.Context) {
	count, letters := int64(-1), r.reader.window.letters
	for i := range letters {
		n := header.DeliveryCount(&letters[i].Delivery)
		if highest := int64(maxRequeues - 1 - spareRequeues); n > highest && field.Unreadable(letters[i].Headers) != nil {
			n = highest // it is copied only at a real limit, so it would start a renewal at every operation
		}
		if !letters[i].acked {
			count = max(count, n)
		}
	}
	need := count + 1 + spareRequeues
	if count < 0 || need <= r.allowed || r.reader.renewing || r.probeFailed || ctx.Err() != nil {
		return
	}
	allowed, err := r.requeuesAllowed(ctx, need)
	r.allowed, r.probeFailed, r.reader.renewing = allowed, err != nil, err == nil && allowed < need
	if err != nil && count > 0 && ctx.Err() == nil {
		r.conn.Log.Warn(`cannot tell whether a delivery limit will drop these dead letters; run "ackq check"`,
			"queue", r.name, "deliveries", count+1, "error", err)
	}
}

// renewWindow deals with the letters of the present window that stay, if that is needed. It
// starts no probe after ctx has ended, and stops copying when graceCtx ends.
func (r *renewer) renewWindow(ctx, graceCtx context.Context) error {
	if r.decide(ctx); !r.reader.renewing {
		return nil
	}
	w := &r.reader.window
	defer w.reset()
	for i := range w.letters {
		if w.letters[i].acked {
			continue
		}
		d, err := w.letter(i)
		if err != nil {
			return err
		}
		// A copy would lack the unreadable headers, so it is made only to save the rest.
		if field.Unreadable(d.Headers) == nil || r.wouldDrop(&d) {
			r.backlog.add(d)
		}
	}
	return r.flush(graceCtx)
}

// addOwnCopy takes a copy from this operation that was delivered before some unread letters. The
// copy is requeued at the release. If that would drop it, it is copied again after those letters.
func (r *renewer) addOwnCopy(d amqp.Delivery) {
	if r.wouldDrop(&d) {
		r.recopy.add(d)
	}
}

// wouldDrop reports whether the broker is known to drop d if it is requeued.
func (r *renewer) wouldDrop(d *amqp.Delivery) bool {
	return r.allowed < maxRequeues && header.DeliveryCount(d) >= r.allowed
}

// flush copies the backlog, and removes the originals. A full queue refuses copies
// until enough has been taken from it, so those stay for later.
func (r *renewer) flush(ctx context.Context) error {
	for len(r.backlog.letters) > 0 {
		if r.full {
			r.changeChannel(ctx)
		}
		tags, err := r.copy(ctx, min(maxWindow, len(r.backlog.letters)))
		if len(tags) > 0 {
			err = cmp.Or(err, r.reader.channel().ack(tags))
		}
		if err != nil || r.full {
			return err
		}
	}
	r.backlog.reset()
	return nil
}

// changeChannel publishes on a new channel, if there is one. A queue that has been
// full goes on refusing the channels that it has refused, until it is down to 80%.
func (r *renewer) changeChannel(ctx context.Context) {
	if r.reserved != nil {
		r.out.Abort()
	} else if r.reserved, _ = r.conn.Reserve(ctx, link.Need{Publish: 1}); r.reserved == nil {
		return
	}
	r.out = pipe.New(r.conn, maxWindow)
}

// copy publishes the first n letters of the backlog, and takes those that are confirmed out of it.
func (r *renewer) copy(ctx context.Context, n int) (tags []uint64, err error) {
	items := make([]*pipe.Item, 0, n)
	for i, size := 0, 0; i < n && size < windowBytes && err == nil; i++ {
		var it *pipe.Item
		if it, err = r.send(ctx, i); err == nil {
			items = append(items, it)
			size += r.backlog.letters[i].length + len(r.backlog.letters[i].Body)
		}
	}
	r.full = false
	var refused []slot
	for i, it := range items {
		letter := r.backlog.letters[i]
		if it == nil {
			r.countNotRenewed(&letter.Delivery)
			continue
		}
		switch result := r.out.Wait(ctx, it); {
		case result == nil:
			tags = append(tags, letter.DeliveryTag)
		case errors.Is(result, pipe.ErrRefused):
			r.full, refused = true, append(refused, letter)
		case errors.Is(result, pipe.ErrInvalid):
			r.countNotRenewed(&letter.Delivery)
		default:
			err, refused = cmp.Or(err, result), append(refused, letter)
		}
	}
	r.backlog.letters = slices.Replace(r.backlog.letters, 0, len(items), refused...)
	return tags, err
}

// send returns nil if the letter's headers leave no room for its history.
func (r *renewer) send(ctx context.Context, i int) (*pipe.Item, error) {
	d, err := r.backlog.letter(i)
	if err != nil {
		return nil, err
	}
	h, reason := r.history(&d)
	if reason == Unknown && header.Owner(&d) == "" {
		h.Queue = "" // otherwise the copy would say that a consumer dead-lettered it
	}
	if cause := field.Unreadable(d.Headers); cause != nil {
		h.Error = field.Partial(cause).Error()
		r.conn.Log.Warn("a dead letter at its delivery limit is replaced by a copy that lacks its unreadable headers", "queue", r.name, "id", d.MessageId)
	}
	p, ok := header.Renew(&d, h, r.reader.renewalID, r.session.FrameMax()-header.QueueRoom)
	if !ok {
		return nil, nil
	}
	it := &pipe.Item{Key: r.name, Mandatory: true, Message: p}
	return it, r.out.Send(ctx, it)
}

// finish renews the present window and, to keep their order, the letters behind it. It
// reports those that are requeued with no new copy.
func (r *renewer) finish(ctx, graceCtx context.Context) error {
	defer r.close()
	err := r.renewWindow(ctx, graceCtx)
	for err == nil && r.reader.renewing && r.reader.remaining > 0 && ctx.Err() == nil {
		if _, err = r.reader.next(ctx, maxWindow); err == nil || ctx.Err() != nil {
			err = r.renewWindow(ctx, graceCtx)
		}
	}
	if err == nil && r.full {
		err = r.flush(graceCtx)
	}
	if err == nil && !r.full {
		r.backlog, r.recopy = r.recopy, r.backlog
		err = r.flush(graceCtx)
	}
	for _, letter := range slices.Concat(r.backlog.letters, r.recopy.letters) {
		r.countNotRenewed(&letter.Delivery)
	}
	switch {
	case r.notRenewed == 0:
		return err
	case err == nil && r.full:
		err = errors.New("the queue is full")
	case err == nil:
		err = errors.New("they are too large to copy")
	}
	outcome := "at which the broker drops them"
	if r.dropped > 0 {
		outcome = fmt.Sprintf("at which the broker has dropped %d of them", r.dropped)
	}
	return renewalError{fmt.Errorf(`%d letters were not renewed, and are near the queue's delivery limit of %d, %s; `+
		`run "ackq check", and lift the limit before you look again: %w`, r.notRenewed, r.allowed, outcome, err)}
}

// A renewalError says that letters are lost, or soon will be.
type renewalError struct{ error }

func (e renewalError) Unwrap() error { return e.error }

// countNotRenewed counts a letter that is requeued with no new copy.
func (r *renewer) countNotRenewed(d *amqp.Delivery) {
	if r.notRenewed++; r.wouldDrop(d) {
		r.dropped++
	}
}

func (r *renewer) close() {
	r.backlog.reset()
	r.recopy.reset()
	if r.reserved != nil {
		r.out.Abort()
		r.reserved.Release()
	}
}
