package combination_test

import (
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/stream"
)

// source is the name of the queue or stream.
const source = "q"

// A plan is all that a seed decides.
type plan struct {
	seed        uint64
	force, omit []string        // by the flags
	drawn       map[string]bool // the names of its options, verdicts and faults
	notes       []string        // the same, with their values

	// cfg is a queue's config. A stream takes from it what the two have in common.
	cfg       consumer.Config
	streamCfg stream.Config

	window    int           // if it is fixed
	members   int           // consumers that run side by side
	latency   time.Duration // of all that the broker sends them
	stopAfter int           // handler runs, if the run ends with work left

	nativeTimeout time.Duration // of each Transport

	poolSize        int // of cfg.Pool, which all members share
	neighbourWeight int // of one more user of that pool, or 0 for none

	// The first messages have been handed back by earlier consumers, so many times.
	handedBack, returns int

	messages []*message
	faults   []plannedFault
}

// A message is published once, and follows its script.
type message struct {
	id, key string
	delay   time.Duration // between the one before and its publication
	script  []step        // one for each handler run; after those it is acked

	wait time.Duration // if it is scheduled
	due  atomic.Int64  // in ns since 1970

	filterValue, kind string // its header for a filter, and its Type
	body              []byte

	suspect bool // it starts in the queue of suspects
}

// dice are the random numbers of one table entry. Each entry has its own, so
// adding or leaving out one changes little of what a seed draws for the others.
type dice struct{ *rand.Rand }

func (p *plan) dice(name string) dice {
	h := fnv.New64a()
	_, _ = h.Write([]byte(name))
	return dice{rand.New(rand.NewPCG(p.seed, h.Sum64()))}
}

func (d dice) percent(n int) bool { return d.IntN(100) < n }

func pick[T any](d dice, from ...T) T { return from[d.IntN(len(from))] }

// draws decides whether the plan has an entry.
func (p *plan) draws(name string, percent int, when func(*plan) bool) (dice, bool) {
	d := p.dice(name)
	if !d.percent(percent) && !slices.Contains(p.force, name) || slices.Contains(p.omit, name) || when != nil && !when(p) {
		return d, false
	}
	p.drawn[name] = true
	return d, true
}

func drawPlan(seed uint64, force, omit []string) *plan {
	p := &plan{seed: seed, force: force, omit: omit, drawn: map[string]bool{}, members: 1, cfg: consumer.Config{Queue: source, Workers: 1}}
	p.drawMessages()
	for _, o := range options {
		if d, ok := p.draws(o.name, o.percent, o.when); ok {
			note := o.name
			if o.set != nil {
				if value := o.set(p, d); value != nil {
					note += fmt.Sprintf("=%v", value)
				}
			}
			p.notes = append(p.notes, note)
		}
	}
	p.drawScripts()
	p.drawFaults()
	return p
}

func (p *plan) drawMessages() {
	d := p.dice("messages")
	count, keys, late := pick(d, 3, 12, 40, 40, 150), pick(d, 1, 3, 10, 50), pick(d, 0, 5, 50)
	for i := range count {
		m := &message{id: "m" + strconv.Itoa(i)}
		if d.percent(90) {
			m.key = "k" + strconv.Itoa(d.IntN(keys))
		}
		if d.percent(late) {
			m.delay = pick(d, time.Millisecond, 30*time.Millisecond, 700*time.Millisecond, 4*time.Second)
		}
		p.messages = append(p.messages, m)
	}
}

func entryNames() (names []string) {
	for _, o := range options {
		names = append(names, o.name)
	}
	for _, v := range verdicts {
		names = append(names, v.name)
	}
	for _, f := range faults {
		names = append(names, f.name)
	}
	return names
}

// These say what kind of plan it is, for the tables and the rules.

func isStream(p *plan) bool { return p.drawn["stream"] }
func isQueue(p *plan) bool  { return !isStream(p) }
func isAuto(p *plan) bool   { return p.cfg.Acking == acking.Auto }
func isManual(p *plan) bool { return !isAuto(p) }
func isKeyed(p *plan) bool  { return p.cfg.Key != nil || isPartitioned(p) }
func isPulled(p *plan) bool { return p.drawn["next"] }
func isPooled(p *plan) bool { return p.cfg.Pool != nil }
func isRun(p *plan) bool    { return !isPulled(p) }
func isQuorum(p *plan) bool { return isQueue(p) && p.cfg.QueueOptions.Type != broker.Classic }

func isScheduled(p *plan) bool { return p.drawn["scheduled"] }

func readsNatively(p *plan) bool     { return p.drawn["native-reader"] }
func publishesNatively(p *plan) bool { return p.drawn["native-publisher"] }
func isNative(p *plan) bool          { return readsNatively(p) || publishesNatively(p) }
func isNumbered(p *plan) bool        { return p.drawn["producer"] }
func isFiltered(p *plan) bool        { return p.drawn["filter"] }

func isPartitioned(p *plan) bool { return p.cfg.Partitions > 0 }

func isSuperStream(p *plan) bool {
	return p.streamCfg.Options.Partitions+len(p.streamCfg.Options.BindingKeys) > 0
}

func isCrashProtected(p *plan) bool {
	return isQuorum(p) && isManual(p) && isRun(p) && !p.cfg.NoCrashProtection && !p.cfg.QueueOptions.NoDeadLetter
}

// parksHangs reports that a message which always hangs must end up parked. A handler
// timeout makes it a failure instead, which a breaker can put off for an hour.
func parksHangs(p *plan) bool {
	return p.drawn["ack-timeout"] && isManual(p) && isRun(p) && !p.cfg.QueueOptions.NoDeadLetter && (!p.drawn["handler-timeout"] || !p.drawn["breaker"])
}

// hasOneActive reports that one member at a time gets a given message's key.
func hasOneActive(p *plan) bool {
	return isStream(p) || p.cfg.QueueOptions.SingleActiveConsumer || isKeyed(p) && !p.cfg.NoSingleActiveConsumer
}

// isOrdered reports that the first successes of each key must be in order.
func isOrdered(p *plan) bool {
	return isKeyed(p) && !p.cfg.UnorderedRetries && hasOneActive(p) && (isManual(p) || p.members == 1)
}

func all(conditions ...func(*plan) bool) func(*plan) bool {
	return func(p *plan) bool {
		return !slices.ContainsFunc(conditions, func(holds func(*plan) bool) bool { return !holds(p) })
	}
}

func not(holds func(*plan) bool) func(*plan) bool {
	return func(p *plan) bool { return !holds(p) }
}

func (p *plan) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "seed %d: go test ./integration/combination -run Combinations -count 20 -failfast -history -seed %[1]d", p.seed)
	if len(p.force) > 0 {
		fmt.Fprintf(&b, " -with %s", strings.Join(p.force, ","))
	}
	if len(p.omit) > 0 {
		fmt.Fprintf(&b, " -without %s", strings.Join(p.omit, ","))
	}
	fmt.Fprintf(&b, "\noptions: %s\nfaults: %v\n%d messages; with a script:", strings.Join(p.notes, " "), p.faults, len(p.messages))
	for _, m := range p.messages {
		if len(m.script) > 0 {
			fmt.Fprintf(&b, " %s%v", m.id, m.script)
		}
	}
	return b.String()
}
