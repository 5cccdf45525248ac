package group

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

const (
	// refusedPause follows a refusal for lack of a permission, since the broker logs each one.
	refusedPause = time.Minute

	// routingTime is how long a message that was routed just before an unbind may take to reach the queue.
	routingTime = 100 * time.Millisecond

	// byeTimeout is how long Close waits for the broker. The others notice the silence in any case.
	byeTimeout = 500 * time.Millisecond
)

var errNoEcho = errors.New("its own messages do not come back from the broker")

// A transport carries a member's messages. They arrive on the consuming socket, and leave on
// the publishing one: during a memory alarm a publish would block the acks on the first.
type transport struct {
	g         *Group
	id        string
	latest    chan *message // the next to send; a newer one replaces it
	listening atomic.Bool
	err       atomic.Pointer[error] // the latest failure, until it is known to be heard again

	ctx     context.Context
	cancel  context.CancelFunc
	saidBye chan struct{}
	done    chan struct{}
}

func newTransport(g *Group, id string) *transport {
	return &transport{g: g, id: id, latest: make(chan *message, 1), saidBye: make(chan struct{}), done: make(chan struct{})}
}

func (t *transport) start() {
	conn := t.g.cfg.Conn
	t.ctx, t.cancel = context.WithCancel(conn.Context())
	go func() {
		defer close(t.done)
		var loops sync.WaitGroup
		loops.Go(func() { t.keepRunning(conn.Consume, t.listen) })
		loops.Go(func() { t.keepRunning(conn.Publish, t.publish) })
		loops.Wait()
	}()
}

// stop sends bye before it unbinds the member's queue, which may delete the exchange.
func (t *transport) stop(ctx context.Context, bye *message) {
	ctx, cancel := context.WithTimeout(ctx, byeTimeout)
	defer cancel()
	if t.send(bye); t.listening.Load() && t.g.cfg.Conn.PublishErr() == nil && t.err.Load() == nil {
		select {
		case <-t.saidBye:
		case <-t.done: // the Conn has been closed
		case <-ctx.Done():
		}
	}
	t.cancel()
	select {
	case <-t.done:
	case <-ctx.Done():
	}
}

// send never blocks. A member that cannot listen stays silent, so that it gets no partitions. Only one goroutine calls it at a time.
func (t *transport) send(msg *message) {
	if !t.listening.Load() {
		return
	}
	select {
	case <-t.latest:
	default:
	}
	t.latest <- msg
}

// failure says why messages do not get through.
func (t *transport) failure() error {
	if err := t.err.Load(); err != nil {
		return *err
	}
	return cmp.Or(t.g.cfg.Conn.PublishErr(), errNoEcho)
}

// keepRunning calls run on one Session of l after another, until the transport stops.
func (t *transport) keepRunning(l *link.Link, run func(*link.Session) error) {
	for pauses := link.NewBackOff(); ; {
		s, err := l.Session(t.ctx)
		if err != nil {
			return
		}
		began := time.Now()
		if err = run(s.WithContext(t.ctx)); err == nil || t.ctx.Err() != nil {
			return
		} else if s.Lost() {
			continue
		}
		if last := t.err.Swap(&err); last == nil || !topology.AccessRefused(*last) { // a permission can be missing for good
			t.g.cfg.Log.Warn("cannot reach the other members, so partitions may not be balanced; trying again", "error", err)
		}
		if time.Since(began) > link.BackOffResetAfter {
			pauses.Reset()
		}
		if topology.AccessRefused(err) {
			t.g.change(func(now time.Duration) { t.g.member.join(now); t.g.member.goAlone() })
			link.Sleep(t.ctx, refusedPause)
		}
		link.SleepBackOff(t.ctx, pauses)
	}
}

// listen gives the member its messages until the transport stops, or returns why it cannot.
func (t *transport) listen(s *link.Session) error {
	ch, err := s.ReservedChannel()
	if err != nil {
		return err
	}
	defer func() { _ = ch.Close() }()
	queue, deliveries, err := subscribe(ch, t.g.cfg.Name)
	if err == nil {
		err = t.bind(ch, queue)
	}
	if err != nil {
		return err
	}
	checks := time.NewTicker(timeout)
	defer checks.Stop()
	t.listening.Store(true)
	defer t.listening.Store(false)
	t.g.change(t.g.member.join)
	for {
		select {
		case d, ok := <-deliveries:
			if !ok {
				return errors.New("the member's queue or its channel is gone")
			} else if msg, ok := decode(d.Body); ok {
				if msg.From == t.id || msg.Kind == kindPlan && slices.Contains(msg.Plan.IDs, t.id) {
					t.err.Store(nil)
				}
				t.g.change(func(now time.Duration) { t.g.member.receive(msg, now) })
			}
		case <-checks.C:
			if !t.g.unheard() {
				continue
			} else if err := t.bind(ch, queue); err != nil { // the exchange may have been deleted
				return err
			}
		case <-t.ctx.Done():
			t.unbind(ch, queue)
			return nil
		}
	}
}

// unbind comes some time before the queue is deleted. RabbitMQ 4.2 closes the connection of
// a publisher whose first message for a queue is being routed as that is deleted.
func (t *transport) unbind(ch *amqp.Channel, queue string) {
	for _, key := range []string{everyone, t.id} {
		if ch.QueueUnbind(queue, key, exchangeName(t.g.cfg.Name), nil) != nil {
			return
		}
	}
	link.Sleep(t.g.cfg.Conn.Context(), routingTime)
}

// bind declares the group's exchange, which the broker deletes with its last binding, and binds queue to it.
func (t *transport) bind(ch *amqp.Channel, queue string) error {
	exchange := exchangeName(t.g.cfg.Name)
	if err := topology.BindAutoDelete(ch, queue, exchange, everyone, t.id); err != nil {
		return fmt.Errorf("listen to exchange %q: %w", exchange, err)
	}
	return nil
}

// publish sends the member's messages until bye, or returns why it cannot.
func (t *transport) publish(s *link.Session) error {
	ch, err := s.ReservedChannel()
	if err != nil {
		return err
	}
	defer func() { _ = ch.Close() }()
	closes, exchange := ch.NotifyClose(make(chan *amqp.Error, 1)), exchangeName(t.g.cfg.Name)
	for {
		select {
		case msg := <-t.latest:
			body, _ := json.Marshal(msg) // it holds only strings and integers
			if t.g.cfg.Conn.Publish.State().Blocked != "" {
				continue // it would be old by the time that the broker reads it
			} else if err := ch.Publish(exchange, msg.to, false, false, amqp.Publishing{ContentType: "application/json", Body: body}); err != nil {
				return err
			} else if msg.Kind == kindBye {
				_ = ch.Close() // by then the broker has routed it
				close(t.saidBye)
				return nil
			}
		case reason := <-closes:
			return fmt.Errorf("publish to %q: %w", exchange, link.CloseError(reason))
		case <-t.ctx.Done():
			return nil
		}
	}
}

func exchangeName(group string) string { return group + ".members" }

// subscribe consumes a new queue, which the broker deletes with ch.
func subscribe(ch *amqp.Channel, group string) (queue string, deliveries <-chan amqp.Delivery, err error) {
	suffix := ".member." + newID() // a queue of an earlier connection may still exist
	queue = strings.ToValidUTF8(group[:min(len(group), field.MaxName-len(suffix))], "") + suffix
	if _, err = ch.QueueDeclare(queue, false, true, true, false, amqp.Table{topology.ArgType: topology.Classic}); err == nil {
		deliveries, err = ch.Consume(queue, "", true, true, false, false, nil)
	}
	if err != nil {
		return "", nil, fmt.Errorf("listen on queue %q: %w", queue, err)
	}
	return queue, deliveries, nil
}

func decode(body []byte) (*message, bool) {
	msg := new(message)
	return msg, json.Unmarshal(body, msg) == nil && msg.valid()
}
