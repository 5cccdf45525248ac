package pipe

import "context"

// Receipt is the underlying type of publisher.Receipt. So package stream can
// make one, and its fields are still no part of that type's API.
type Receipt struct {
	pipe *Pipe
	id   string
	item Item
}

// NewReceipt returns a Receipt, and its Item to fill in.
func (p *Pipe) NewReceipt() (*Receipt, *Item) {
	r := &Receipt{pipe: p}
	return r, &r.item
}

// Send sends the Item, unless filling it in has failed with err. done may be nil, and gets the outcome in either case.
func (r *Receipt) Send(ctx context.Context, done func(error), err error) (*Receipt, error) {
	if r.id = r.item.Message.MessageId; err == nil {
		r.item.AddOnResult(done)
		err = r.pipe.Send(ctx, &r.item)
	}
	if err == nil {
		return r, nil
	}
	if done != nil {
		done(err)
	}
	return nil, err
}

// ID returns the message's ID.
func (r *Receipt) ID() string { return r.id }

// Done is [Pipe.NotifyDone] for the Item.
func (r *Receipt) Done() <-chan struct{} { return r.pipe.NotifyDone(&r.item) }

// Wait is [Pipe.Wait] for the Item.
func (r *Receipt) Wait(ctx context.Context) error { return r.pipe.Wait(ctx, &r.item) }
