package delay

import (
	"context"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/internal/topology"
)

// A Target is where a message goes when it is due. With no Exchange, Key is the name of a queue.
type Target struct{ Exchange, Key string }

// An exit is a target's exit queue. A message is published to an exchange of the same name, which
// passes it on to Entry. That exchange is deleted with the queue, so a publish shows that both exist.
type exit struct {
	name    string
	keyless bool // it has no key to restore, so a message keeps its own and cannot go through Entry
	declaration
}

// maxExits bounds what a Sender remembers, since the names of its targets may have no end.
const maxExits = 4096

// An exitKey tells the exits of a Sender apart.
type exitKey struct {
	Target     // with no Key for the shared slot
	slot   int // of an exchange
}

// exitFor returns the exit of m. It may not be declared yet.
func (s *Sender) exitFor(ctx context.Context, m *Message) (_ *exit, err error) {
	key := exitKey{Target: m.Target}
	if m.Exchange != "" {
		if key.slot, err = s.slotsOf(m.Exchange).slotFor(ctx, m.Key); err != nil {
			return nil, err
		} else if key.slot == sharedSlot {
			key.Key = ""
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.exits[key] == nil {
		if len(s.exits) >= maxExits {
			clear(s.exits) // those that are still in use are declared again
		}
		q := QueueExit(key.Key)
		if m.Exchange != "" {
			q = exchangeExit(key.Target, key.slot)
		}
		if s.exits[key] = s.newExit(key.Target, q); key.slot == sharedSlot {
			s.levels.conn.Log.Warn("the further keys of this exchange share one exit queue for their scheduled messages, "+
				"so one with a full or missing queue can hold up the others", "exchange", m.Exchange, "queue", q.Name)
		}
	}
	return s.exits[key], nil
}

// forget keeps a Sender from growing with the names of queues that do not exist.
func (s *Sender) forget(t Target) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.exits, exitKey{Target: t})
}

func (s *Sender) newExit(t Target, q topology.Queue) *exit {
	x := &exit{name: q.Name, keyless: q.Args[topology.ArgDeadKey] == nil}
	x.init(s.levels.conn)
	x.step = func(session *link.Session, _ int, again bool, missing func(string)) error {
		if err := s.findTarget(session, t); err != nil {
			return err
		}
		if again && topology.QueueMissing(session, q.Name) {
			missing(q.Name)
		}
		front := topology.Exchange{Name: q.Name, Kind: amqp.ExchangeDirect, AutoDelete: true, Args: amqp.Table{argAlternate: Entry}}
		if err := s.levels.declareBoth(session, &q, &front); err != nil {
			return err
		}
		return s.bindExit(session, t, q.Name, topology.Binding{Exchange: q.Name, Key: q.Name}) // no message has that key
	}
	x.check = func(session *link.Session, _ int) error {
		if err := s.findTarget(session, t); err != nil {
			return err
		}
		return s.bindExit(session, t, q.Name) // Out or the target may have been deleted and declared again
	}
	return x
}

func (s *Sender) bindExit(session *link.Session, t Target, name string, more ...topology.Binding) error {
	err := topology.BindQueue(session, name, append(more, topology.Binding{Exchange: Out, Args: amqp.Table{keyExit: name}}))
	if err == nil && s.cfg.Retries && session.SafeInShortError(t.Key) { // without this, a retry whose exit is gone is dead-lettered
		_ = topology.BindQueue(session, t.Key, []topology.Binding{{Exchange: Direct, Args: amqp.Table{keyQueue: t.Key}}})
	}
	return err
}

// findTarget reports a target that is known to be missing.
func (s *Sender) findTarget(session *link.Session, t Target) error {
	kind, name, find := "exchange", t.Exchange, topology.FindExchange
	if t.Exchange == "" {
		kind, name, find = "queue", t.Key, topology.FindQueue
	}
	if s.cfg.Retries || s.levels.AssumeTargets || !session.SafeInShortError(name) {
		return nil
	}
	switch err := find(session, name); {
	case topology.Missing(err):
		return fmt.Errorf("%w: declare %s %q first: %w", pipe.ErrUnroutable, kind, name, err)
	case link.Code(err) == amqp.ResourceLocked, t.Exchange == "" && strings.HasPrefix(name, "amq."):
		s.levels.conn.Log.Warn("a message is scheduled for a temporary queue, whose exit queue will outlast it; "+
			"delete that with Conn.DeleteQueue, or schedule to an exchange", "queue", name, "exit", QueueExit(name).Name)
	}
	return nil
}
