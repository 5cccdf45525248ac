package delay

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/internal/topology"
)

// Config holds a Sender's options.
type Config struct {
	// Retries says that the messages are retries, whose consumer checks that they are due, and not scheduled messages.
	// Only for a scheduled message is a target that does not exist a pipe.ErrUnroutable.
	Retries bool

	// OnMissing is called for a delay queue that was in use, and has been deleted.
	OnMissing func(queue string)
}

// A Sender prepares delayed messages for one Pipe. It is safe for concurrent use.
type Sender struct {
	cfg    Config
	levels *Levels
	out    *pipe.Pipe

	// These belong to the Pipe's goroutine.
	notes    notes
	lastExit *exit // in the batch that it is writing

	mu        sync.Mutex
	exits     map[exitKey]*exit
	exchanges map[string]*slots
}

// NewSender returns a Sender for out, which must not have been used yet.
func NewSender(levels *Levels, out *pipe.Pipe, cfg Config) *Sender {
	s := &Sender{cfg: cfg, levels: levels, out: out, exits: map[exitKey]*exit{}, exchanges: map[string]*slots{}}
	if cfg.Retries {
		s.notes.kind = retriesNote
	} else { // the Sender of retries ends with the consumer of its queue
		levels.schedulers.add(s)
	}
	out.AfterWrite = func(publish func(string, amqp.Publishing)) {
		s.lastExit = nil
		s.notes.sendIfOld(publish)
	}
	out.BeforeIdle = s.notes.send
	return s
}

// A Message is one message to delay. It may be prepared again once its last Item has a result.
type Message struct {
	Target
	Publishing amqp.Publishing // with Room to spare, and Headers that are the Message's own

	delay time.Duration
	due   time.Time
	exit  string

	// These belong to the Pipe's goroutine.
	written path // as the headers have it
	counted bool
}

// NewMessage returns a message that is due after delay.
func NewMessage(t Target, p amqp.Publishing, delay time.Duration) *Message {
	return &Message{Target: t, Publishing: p, delay: delay, due: time.Now().Add(delay)}
}

func (m *Message) path() path { return newPath(time.Until(m.due)) }

func (m *Message) high() bool { return m.Publishing.Priority > topology.NormalPriority }

// Queues returns the names of the queues that m would pass through now. Call it after Prepare.
func (m *Message) Queues() (names []string) {
	for p, i := m.path(), 0; i < p.height(); i++ {
		if p.uses(i) {
			names = append(names, levelName(i, m.high()))
		}
	}
	return append(names, m.exit)
}

// Prepare declares what m needs, and sets it up to publish m. It keeps the Item's callbacks.
// If the Item fails because something is missing, the next Prepare declares that again.
func (s *Sender) Prepare(ctx context.Context, it *pipe.Item, m *Message) error {
	if err := s.out.Closed(); err != nil { // its goroutine may still be writing m's last Item, which shares the headers
		return err
	}
	x, repair, err := s.declare(ctx, m)
	if err != nil {
		if errors.Is(err, pipe.ErrUnroutable) {
			s.forget(m.Target)
		}
		return explain(ctx, err)
	}
	m.exit, it.Key, it.Mandatory, it.Message = x.name, m.Key, true, m.Publishing
	if it.Message.Headers[keyExit] = x.name; !s.cfg.Retries {
		it.Message.Headers[keyHold] = true
	}

	// The path is chosen last, so that the time spent in the Pipe, or on a reconnect, counts toward the delay.
	it.BeforeWrite = func() {
		// If the exit's exchange is missing, the first message closes the channel for the whole batch. So the others can skip it.
		if it.Exchange = x.name; s.lastExit == x {
			it.Exchange = Entry
		}
		s.lastExit = x
		m.written = setPath(it, m.written, m.path(), m.high(), x.keyless)
		if m.Exchange == "" && !m.counted {
			s.notes.add(m.Key, m.delay, m.due)
			m.counted = true
		}
	}
	it.AddOnResult(func(err error) {
		if errors.Is(err, pipe.ErrUnroutable) || link.Code(err) != 0 {
			repair()
		}
	})
	return nil
}

func (s *Sender) declare(ctx context.Context, m *Message) (_ *exit, repair func(), err error) {
	// The ends come first, since the exit is bound to them. The levels come last: for a missing target they are not needed.
	levels := s.levels.chain(m.high())
	generation, err := levels.ensure(ctx, 1, s.cfg.OnMissing)
	if err != nil {
		return nil, nil, err
	}
	defer func() {
		if topology.Missing(err) && !errors.Is(err, pipe.ErrUnroutable) { // one of the ends is gone
			levels.reset(generation)
		}
	}()
	x, err := s.exitFor(ctx, m)
	if err != nil {
		return nil, nil, err
	}
	exitGeneration, err := x.ensure(ctx, 1, s.cfg.OnMissing)
	if err == nil && m.Exchange == "" {
		_, err = s.levels.counts[countQueueFor(m.delay)].ensure(ctx, 1, nil)
	}
	if err == nil {
		generation, err = levels.ensure(ctx, 1+m.path().height(), s.cfg.OnMissing)
	}
	return x, func() { levels.reset(generation); x.reset(exitGeneration) }, err
}

// setPath changes the path of it from old to p, and returns p.
func setPath(it *pipe.Item, old, p path, high, keyless bool) path {
	first, headers := p.height()-1, it.Message.Headers
	for i := range old.height() { // only on a resend
		delete(headers, waitHeader(i))
	}
	for i := range first {
		if p.uses(i) {
			headers[waitHeader(i)] = true
		}
	}
	// A direct exchange costs the broker half as much as a headers exchange.
	if keyless {
		it.Exchange, headers[waitHeader(first)] = levelName(first, high), true
	} else {
		it.Key = levelName(first, high)
	}
	it.Message.Expiration = strconv.FormatInt(topology.Millis(p.first), 10)
	return p
}
