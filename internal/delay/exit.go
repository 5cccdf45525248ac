package delay

import (
	"context"
	"fmt"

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
	name string
	declaration
}

// exitFor returns the exit of a target. It may not be declared yet.
func (s *Sender) exitFor(ctx context.Context, t Target) (*exit, error) {
	if t.Exchange != "" {
		return s.slotsOf(t.Exchange).exitFor(ctx, t.Key)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	x := s.queues[t.Key]
	if x == nil {
		x = s.newExit(t, QueueExit(t.Key))
		s.queues[t.Key] = x
	}
	return x, nil
}

// forget keeps a Sender from growing with the names of queues that do not exist.
func (s *Sender) forget(t Target) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.Exchange == "" {
		delete(s.queues, t.Key)
	}
}

func (s *Sender) newExit(t Target, q topology.Queue) *exit {
	x := &exit{name: q.Name}
	x.init(s.levels.conn)
	fromOut := topology.Binding{Exchange: Out, Args: amqp.Table{keyExit: q.Name}}
	x.step = func(session *link.Session, _ int, again bool, missing func(string)) error {
		if err := s.findTarget(session, t); err != nil {
			return err
		}
		if again && topology.QueueMissing(session, q.Name) {
			missing(q.Name)
		}
		return s.levels.declareWithExchange(session, &q, false, Entry, []topology.Binding{fromOut, {Exchange: q.Name, Args: amqp.Table{keyFirst: ""}}})
	}
	x.check = func(session *link.Session, _ int) error {
		if err := s.findTarget(session, t); err != nil || !session.SafeInShortError(q.Name) {
			return err
		}
		return topology.BindQueue(session, q.Name, []topology.Binding{fromOut}) // Out may have been deleted and declared again
	}
	return x
}

// findTarget reports a target that is known to be missing.
func (s *Sender) findTarget(session *link.Session, t Target) error {
	kind, name, find := "exchange", t.Exchange, topology.FindExchange
	if t.Exchange == "" {
		kind, name, find = "queue", t.Key, topology.FindQueue
	}
	if !s.cfg.FindTargets || s.levels.AssumeTargets || !session.SafeInShortError(name) {
		return nil
	}
	if err := find(session, name); topology.Missing(err) {
		return fmt.Errorf("%w: declare %s %q first: %w", pipe.ErrUnroutable, kind, name, err)
	}
	return nil
}
