package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

const (
	// answerTime is how long the workers have to answer. Nobody knows how many there are.
	answerTime = 500 * time.Millisecond

	// sendTimeout is how long the broker has to take the questions.
	sendTimeout = 3 * time.Second

	// blockCheck is how often a send that waits looks whether the broker has blocked it.
	blockCheck = 50 * time.Millisecond

	// The most answers that one call keeps for a name, and in all.
	maxAnswersEach, maxAnswersInAll = 1000, 10_000
)

// Workers asks the workers of all those names for their Reports, and waits half a second for them. Each list is
// sorted by process. A name with no answer has no entry. The question is published, so a memory alarm is an error.
//
// If a permission is missing for some of the names, it returns that error together with the Reports of the others.
func (o *Observer) Workers(ctx context.Context, names []string) (map[string][]Report, error) {
	answers, err := o.ask(ctx, askReport, names)
	reports := make(map[string][]Report, len(answers))
	for name, all := range answers {
		for _, a := range all {
			reports[name] = append(reports[name], a.Report)
		}
		slices.SortFunc(reports[name], func(a, b Report) int { return cmp.Or(cmp.Compare(a.Process, b.Process), cmp.Compare(a.ID, b.ID)) })
	}
	return reports, err
}

// RetryNow has the workers of name run at once the messages that wait in place in them. It returns
// how many they have reported within half a second. A pause, a breaker and a rate limit still apply.
func RetryNow(ctx context.Context, conn *link.Conn, name string) (n int, err error) {
	o := NewObserver(conn)
	defer o.Close()
	answers, err := o.ask(ctx, askRetry, []string{name})
	for _, a := range answers[name] {
		n += a.Woken
	}
	return n, err
}

// ask returns the answers by name, and then by the worker's ID.
func (o *Observer) ask(ctx context.Context, q question, names []string) (map[string]map[string]answer, error) {
	targets := map[string]*target{}
	for _, name := range names {
		t, err := o.target(name)
		if err != nil {
			return nil, err
		}
		targets[name] = t
	}
	if len(targets) == 0 {
		return nil, nil
	}
	c := o.calls.begin(targets)
	defer o.calls.end(c)
	asked, err := o.bindAndSend(ctx, q, c.id, targets)
	if topology.Missing(err) { // an exchange has been deleted, and its bindings with it
		for _, t := range targets {
			t.forgetBinding()
		}
		asked, err = o.bindAndSend(ctx, q, c.id, targets)
	}
	if err != nil {
		return nil, fmt.Errorf("ask the workers: %w", err)
	} else if len(asked.targets) > 0 && !link.Sleep(ctx, answerTime) {
		return nil, ctx.Err()
	}
	o.calls.end(c)
	answers := map[string]map[string]answer{}
	for name, t := range targets {
		if heard := c.heard[t.names.Workers]; len(heard.answers) > 0 {
			answers[name] = heard.answers
		} else if !heard.echo {
			t.forgetBinding()
		}
	}
	return answers, asked.refused
}

// forgetBinding makes the next call bind again.
func (t *target) forgetBinding() { t.boundTo.Store(nil) }

// bound lists the targets that can be asked. refused is the error of the first of the others.
type bound struct {
	targets []*target
	refused error
}

func (o *Observer) bindAndSend(ctx context.Context, q question, id string, targets map[string]*target) (bound, error) {
	b, err := link.Lookup(ctx, o.conn.Consume, func(s *link.Session) (b bound, _ error) {
		o.sweep()
		for _, t := range targets {
			if err := ctx.Err(); err != nil {
				return bound{}, err
			}
			switch err := o.bindForAnswers(s, t); {
			case err == nil:
				b.targets = append(b.targets, t)
			case topology.AccessRefused(err):
				b.refused = cmp.Or(b.refused, explain(t.names, err))
			default:
				return bound{}, err
			}
		}
		return b, nil
	})
	if err != nil || len(b.targets) == 0 {
		return b, err
	}
	return b, o.send(ctx, q, id, b.targets)
}

func (o *Observer) bindForAnswers(s *link.Session, t *target) error {
	if in := t.boundTo.Load(); in != nil && in == o.liveInbox() {
		return nil
	} else if err := checkVhost(s, t.names); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	in, err := o.bind(s, t, t.names.Workers)
	if err == nil {
		t.boundTo.Store(in)
	}
	return err
}

// send returns once the broker has routed the questions. The broker says that it is blocked only after a publish.
func (o *Observer) send(ctx context.Context, q question, id string, targets []*target) error {
	blocked := func() bool { return o.conn.Publish.State().Blocked != "" }
	if blocked() {
		return o.conn.PublishErr()
	}
	sending, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	go func() {
		for link.Sleep(sending, blockCheck) {
			if blocked() {
				cancel()
			}
		}
	}()
	_, err := link.Lookup(sending, o.conn.Publish, func(s *link.Session) (struct{}, error) {
		return struct{}{}, s.With(func(ch *amqp.Channel) error {
			for _, t := range targets {
				if err := sending.Err(); err != nil {
					return err
				} else if err := ch.Publish(t.names.Workers, workersKey, false, false, amqp.Publishing{Type: string(q), ReplyTo: o.key, CorrelationId: id}); err != nil {
					return err
				} else if err := ch.Publish(t.names.Workers, o.key, false, false, amqp.Publishing{Type: typeEcho, CorrelationId: id}); err != nil {
					return err
				}
			}
			return roundTrip(ch)
		})
	})
	if err != nil && sending.Err() != nil && ctx.Err() == nil {
		return cmp.Or(o.conn.PublishErr(), ErrSlowBroker)
	}
	return err
}

// ErrSlowBroker is for a broker that neither takes a question nor reports an alarm.
var ErrSlowBroker = errors.New("the broker has not taken the question in time; check its load and its alarms")

// roundTrip returns the error of an earlier publish on ch, if there was one.
func roundTrip(ch *amqp.Channel) error { return ch.Qos(0, 0, false) }

// calls passes what arrives in an Observer's inbox to the calls of ask that wait.
type calls struct {
	mu   sync.Mutex
	open map[string]*call
}

// A call is one question to the workers of some names. calls.mu guards it until it ends.
type call struct {
	id    string
	heard map[string]*heard // by exchange
	count int
}

type heard struct {
	echo    bool
	answers map[string]answer // by the worker's ID
}

func (cs *calls) begin(targets map[string]*target) *call {
	c := &call{id: newID(), heard: map[string]*heard{}}
	for _, t := range targets {
		c.heard[t.names.Workers] = &heard{answers: map[string]answer{}}
	}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.open == nil {
		cs.open = map[string]*call{}
	}
	cs.open[c.id] = c
	return c
}

func (cs *calls) end(c *call) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	delete(cs.open, c.id)
}

func (cs *calls) deliver(d *amqp.Delivery) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	c := cs.open[d.CorrelationId]
	if c == nil || c.heard[d.Exchange] == nil {
		return
	}
	switch h := c.heard[d.Exchange]; {
	case d.Type == typeEcho:
		h.echo = true
	case d.Type == typeAnswer && len(h.answers) < maxAnswersEach && c.count < maxAnswersInAll:
		if a, ok := decodeAnswer(d.Body); ok {
			a.Woken += h.answers[a.Report.ID].Woken // a lost connection can repeat a question
			h.answers[a.Report.ID] = a
			c.count++
		}
	}
}
