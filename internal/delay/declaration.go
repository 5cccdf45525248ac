package delay

import (
	"context"
	"sync"
	"time"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// A publish shows only that the first queue of a path exists. So the others are checked while they are in use.
const (
	checkInterval = 10 * time.Second
	checkTimeout  = time.Second
)

// A declaration is a list of steps that are each declared once, and again after something has gone missing.
type declaration struct {
	conn  *link.Conn
	step  func(s *link.Session, i int, again bool, missing func(queue string)) error
	check func(s *link.Session, steps int) error // a topology.Missing error repeats the steps

	turn chan struct{} // held during one step, so that a caller who needs few does not wait for all

	mu         sync.Mutex
	done, most int // steps: since the last reset, and ever
	resets     int
	checkedAt  time.Time
}

func (d *declaration) init(conn *link.Conn) { d.conn, d.turn = conn, make(chan struct{}, 1) }

// ensure declares the first n steps, unless that is done. It calls missing for a queue that has been deleted
// since. The result is for reset.
func (d *declaration) ensure(ctx context.Context, n int, missing func(queue string)) (generation int, _ error) {
	for {
		d.mu.Lock()
		done, generation := d.done, d.resets
		if d.resets > 0 { // messages in the higher levels need the lower ones
			n = max(n, d.most)
		}
		check := done >= n && time.Since(d.checkedAt) >= checkInterval
		if check {
			d.checkedAt = time.Now()
		}
		d.mu.Unlock()
		switch {
		case done < n:
			if err := d.declare(ctx, done, generation, missing); err != nil {
				return generation, err
			}
		case check && d.isMissing(ctx, done):
			d.reset(generation)
		default:
			return generation, nil
		}
	}
}

// declare runs step i, unless another caller has done so.
func (d *declaration) declare(ctx context.Context, i, generation int, missing func(string)) error {
	select {
	case d.turn <- struct{}{}:
		defer func() { <-d.turn }()
	case <-ctx.Done():
		return d.conn.Consume.ContextErr(ctx)
	}
	d.mu.Lock()
	next, again := d.done == i && d.resets == generation, i < d.most
	d.mu.Unlock()
	if !next {
		return nil
	}
	_, err := link.Do(ctx, d.conn.Consume, func(s *link.Session) (struct{}, error) { return struct{}{}, d.step(s, i, again, missing) })
	d.mu.Lock()
	defer d.mu.Unlock()
	if err == nil && d.resets == generation {
		if d.done, d.most = i+1, max(d.most, i+1); i == 0 {
			d.checkedAt = time.Now()
		}
	}
	return err
}

// isMissing ignores other failures, since the publish may work all the same.
func (d *declaration) isMissing(ctx context.Context, steps int) bool {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	_, err := link.Do(ctx, d.conn.Consume, func(s *link.Session) (struct{}, error) {
		if !s.SafeInShortError(Out) { // because of the vhost's name
			return struct{}{}, nil
		}
		return struct{}{}, d.check(s, steps)
	})
	return topology.Missing(err)
}

// reset makes ensure repeat the steps. Of many callers with the same generation, only the first has an effect.
func (d *declaration) reset(generation int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.resets == generation {
		d.done, d.resets = 0, d.resets+1
	}
}
