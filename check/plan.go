package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/httpapi"
	"github.com/ackq/ackq/internal/partition"
	"github.com/ackq/ackq/internal/topology"
)

// A role is what ackq uses a queue or an exchange for.
type role int

const (
	roleWork role = iota
	roleDead
	roleDelay // a work queue's own delay queue
	roleLevel // a delay queue that the vhost shares
	roleExit  // a queue between the levels and a target
	roleCount // notes of what waits in the levels
	roleSuspects
	roleChanges
	roleNotes
	roleStream
	roleExchange
)

// A queue is a queue or an exchange to check, as it exists or else as ackq will declare it.
type queue struct {
	name, kind string
	role       role
	owner      string // the work queue, STREAM@GROUP, or delay.Shared
	parent     string // the partitioned queue, if the owner is a partition and this is its own
	args       table
	requested  []string   // the arguments that the caller's options ask for
	info       *queueInfo // nil if it does not exist
	tier       time.Duration
	routes     bool // a work queue's dead-letter exchange has a binding for its dead letters

	keylessExit bool // for a level or an exit: the vhost has an exit that keeps a message's own key
}

// A worker is a consumer of one queue.
type worker struct {
	*queue
	want      topology.Queue
	temporary bool
	bindings  []binding // the queue's bindings on the broker
}

// A reader is a group that reads one stream.
type reader struct {
	name, group string // group is "" for none
	super       bool
	named       bool // the partitions are named, so ackq does not declare them
	partitions  []string
	bindings    []broker.Binding
}

func (r *reader) withGroup(stream string) string { return stream + "@" + cmp.Or(r.group, "ungrouped") }

// A plan is all that one process will use.
type plan struct {
	noDeclare bool
	workers   []*worker
	readers   []*reader
	queues    []*queue

	partitioned []*partitioned
}

func (q *Queue) declaration() (topology.Queue, error) {
	return topology.NewQueue(q.Name, topology.Options[broker.QueueType, broker.Binding](q.Options))
}

func (cfg *Config) validate() error {
	if len(cfg.Queues)+len(cfg.Streams) == 0 {
		return errors.New("there is nothing to check; set Config.Queues or Config.Streams")
	}
	for i := range cfg.Queues {
		q := &cfg.Queues[i]
		plain, err := q.declaration()
		if err == nil && q.Partitions != 0 {
			_, err = partition.NewQueue(plain, q.Partitions, "the number of partitions")
		}
		if err != nil {
			return fmt.Errorf("queue %.60q: %w", q.Name, err)
		}
	}
	for _, s := range cfg.Streams {
		if err := topology.CheckQueueName(s.Name); err != nil {
			return fmt.Errorf("stream %.60q: %w", s.Name, err)
		} else if n := s.Options.Partitions; n < 0 || n > maxPartitions {
			return fmt.Errorf("stream %.60q: Options.Partitions is %d; use 0 to %d", s.Name, n, maxPartitions)
		}
	}
	return nil
}

const maxPartitions = 1000

// A planner builds a plan from what the broker has.
type planner struct {
	plan
	c *httpapi.Client
	v *vhost

	added map[roleOf]*queue
}

type roleOf struct {
	name string
	role role
}

func newPlan(ctx context.Context, c *httpapi.Client, v *vhost, cfg *Config) (*plan, error) {
	p := &planner{plan{noDeclare: cfg.NoDeclare}, c, v, map[roleOf]*queue{}}
	streams := slices.Clone(cfg.Streams)
	for i := range cfg.Queues {
		q := &cfg.Queues[i]
		if s, ok := v.asStream(q.Name); ok {
			streams = append(streams, s)
			if s.Group == "" || v.queues[q.Name] == nil { // S@G is also the queue that a replay sends to
				continue
			}
		}
		if err := p.addQueue(ctx, q); err != nil {
			return nil, err
		}
	}
	for i := range streams {
		if err := p.addReader(ctx, &streams[i]); err != nil {
			return nil, err
		}
	}
	p.addShared()
	return &p.plan, nil
}

func (p *planner) add(role role, owner string, want topology.Queue) *queue {
	if q := p.added[roleOf{want.Name, role}]; q != nil {
		return q
	}
	q := &queue{name: want.Name, role: role, owner: owner, args: table(want.Args), kind: fmt.Sprint(want.Args[topology.ArgType])}
	if role == roleExchange {
		if q.kind = kindExchange; p.v.exchanges[q.name] != nil {
			q.args = p.v.exchanges[q.name].Arguments
		}
	} else if q.info = p.v.queues[q.name]; q.info != nil {
		q.kind, q.args = q.info.Type, q.info.Arguments
	}
	p.queues, p.added[roleOf{q.name, role}] = append(p.queues, q), q
	return q
}

func (p *planner) addWorker(ctx context.Context, q *Queue, want topology.Queue) error {
	w := &worker{queue: p.add(roleWork, want.Name, want), want: want, temporary: want.Exclusive || want.AutoDelete}
	w.requested = want.Required
	p.workers = append(p.workers, w)
	if w.info != nil {
		if err := p.c.Get(ctx, &w.bindings, "", "queues", p.v.name, w.name, "bindings"); err != nil && !httpapi.NotFound(err) {
			return fmt.Errorf("read the bindings of queue %q: %w", w.name, err)
		}
		// The caller gave no options. If ackq declared the queue, its arguments show what they were.
		if reflect.ValueOf(q.Options).IsZero() && declaredByAckq(w.args) && w.args[topology.ArgDeadExchange] != topology.DeadExchange(q.Name) {
			w.want.HasDeadLetterQueue, w.want.Args = false, maps.Clone(map[string]any(w.args))
		}
	}
	if w.want.HasDeadLetterQueue {
		p.addDeadLetterQueue(q.Name)
	}
	if err := p.addCustomDeadLetterQueues(ctx, w); err != nil || w.temporary {
		return err
	}
	for tier, name := range topology.DelayQueues(w.name) {
		want := topology.DelayQueue(w.name, tier)
		if high := name != want.Name; !high || p.v.queues[name] != nil || p.v.version.atLeast(4) && !p.v.version.atLeast(4, 3) {
			want.Name = name
			p.add(roleDelay, w.name, want).tier = tier
		}
	}
	if suspects := topology.SuspectsQueue(&want); p.usesSuspectsQueue(w) || p.v.queues[suspects.Name] != nil {
		p.add(roleSuspects, w.name, suspects)
	}
	return nil
}

func declaredByAckq(args table) bool {
	limit, _ := number(args[topology.ArgDeliveryLimit])
	return limit == topology.NoDeliveryLimit
}

// usesSuspectsQueue reports whether w uses Q.suspects.
func (p *plan) usesSuspectsQueue(w *worker) bool {
	return w.kind == topology.Quorum && !p.noDeclare && w.want.Args[topology.ArgDeadExchange] != nil
}

// deadLetterQueue returns what Declarer.DeadLetterQueue declares.
func (p *planner) deadLetterQueue(owner string) topology.Queue {
	_, dead := topology.DeadLetterTopology(owner)
	if names := owner + p.v.name; runePerByte(names) != names {
		delete(dead.Args, topology.ArgOverflow)
	}
	return dead
}

func (p *planner) addDeadLetterQueue(owner string) {
	dead := p.deadLetterQueue(owner)
	p.add(roleDead, owner, dead)
	p.add(roleExchange, owner, topology.Queue{Name: topology.DeadExchange(owner)})
	if changes, ok := topology.ChangesQueue(dead.Name); ok {
		p.add(roleChanges, owner, changes)
	}
}

// addCustomDeadLetterQueues adds the queues behind a dead-letter exchange other than Q.dlx: the
// one in the options, and the one that the broker uses.
func (p *planner) addCustomDeadLetterQueues(ctx context.Context, w *worker) error {
	follow := func(t topology.Target) (routes bool, err error) {
		if t.Exchange == topology.DeadExchange(w.want.Base()) && w.want.HasDeadLetterQueue {
			return true, nil
		}
		bindings, err := p.v.bindingsFrom(ctx, p.c, t.Exchange)
		if t.Exchange == "" && p.v.queues[t.Key] != nil {
			bindings = []binding{{Destination: t.Key, DestinationType: "queue", Key: t.Key}}
		}
		for _, b := range bindings {
			if t.HasKey && b.Key != t.Key && p.v.exchanges[t.Exchange] != nil && p.v.exchanges[t.Exchange].Type == "direct" {
				continue
			}
			routes = true
			if info := p.v.queues[b.Destination]; b.DestinationType == "queue" && info != nil && info.Type == topology.Stream {
				p.add(roleStream, w.name, topology.Queue{Name: info.Name})
			} else if b.DestinationType == "queue" && info != nil && info.Name != w.name {
				p.add(roleDead, w.name, topology.Queue{Name: info.Name})
			}
		}
		return routes, err
	}
	if t, ok := w.want.DeadLetterTarget(); ok {
		if _, err := follow(t); err != nil {
			return err
		}
	}
	s := p.v.settingsOf(w.queue)[0]
	exchange, ok := s.argumentFirst(keyDeadExchange)
	if !ok {
		return nil
	}
	key, hasKey := s.argumentFirst(keyDeadKey)
	var err error
	w.routes, err = follow(topology.Target{Exchange: fmt.Sprint(exchange.value), Key: fmt.Sprint(key.value), HasKey: hasKey})
	return err
}

// asStream reads S or S@G, if the broker has a stream S. Either may hold an @ itself.
func (v *vhost) asStream(name string) (Stream, bool) {
	for end := len(name); end > 0; end = strings.LastIndex(name[:end], "@") {
		if q := v.queues[name[:end]]; q != nil && q.Type == topology.Stream || q == nil && v.isSuperStream(name[:end]) {
			return Stream{Name: name[:end], Group: strings.TrimPrefix(name[end:], "@")}, true
		}
	}
	return Stream{}, false
}

func (v *vhost) isSuperStream(name string) bool {
	x, first := v.exchanges[name], v.queues[name+"-0"]
	return x != nil && (x.Arguments["x-super-stream"] == true || first != nil && first.Type == topology.Stream)
}

func (p *planner) addReader(ctx context.Context, s *Stream) error {
	r := &reader{name: s.Name, group: s.Group, bindings: s.Options.Bindings}
	r.named = len(s.Options.BindingKeys) > 0
	r.super = r.named || s.Options.Partitions > 0 || p.v.queues[s.Name] == nil && p.v.isSuperStream(s.Name)
	p.readers = append(p.readers, r)
	if !r.super {
		r.partitions = []string{s.Name}
	} else {
		p.add(roleExchange, s.Name, topology.Queue{Name: s.Name})
		bindings, err := p.v.bindingsFrom(ctx, p.c, s.Name)
		if err != nil {
			return err
		}
		for i := range s.Options.Partitions {
			r.partitions = append(r.partitions, s.Name+"-"+strconv.Itoa(i))
		}
		for _, key := range s.Options.BindingKeys {
			r.partitions = append(r.partitions, s.Name+"-"+key)
		}
		for _, b := range bindings {
			if q := p.v.queues[b.Destination]; b.DestinationType == "queue" && q != nil && q.Type == topology.Stream && !r.named && !slices.Contains(r.partitions, q.Name) {
				r.partitions = append(r.partitions, q.Name)
			}
		}
		r.named = r.named || len(r.partitions) > 0 && !slices.ContainsFunc(r.partitions, numbered.MatchString)
	}
	args := map[string]any{topology.ArgType: topology.Stream}
	if s.Options.MaxAge > 0 {
		args[topology.ArgMaxAge] = fmt.Sprintf("%ds", (s.Options.MaxAge+time.Second-1)/time.Second)
	}
	if s.Options.MaxBytes > 0 {
		args[topology.ArgMaxBytes] = s.Options.MaxBytes
	}
	for _, name := range r.partitions {
		p.add(roleStream, s.Name, topology.Queue{Name: name, Args: args})
	}
	p.addDeadLetterQueue(r.withGroup(s.Name))
	if s.Group == "" {
		for _, name := range slices.Sorted(maps.Keys(p.v.queues)) {
			if owner, ok := strings.CutSuffix(name, topology.DeadQueue("")); ok && strings.HasPrefix(owner, s.Name+"@") && !strings.Contains(owner, ".probe-") {
				p.addDeadLetterQueue(owner)
			}
		}
	}
	return nil
}
