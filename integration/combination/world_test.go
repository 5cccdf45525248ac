package combination_test

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/integration/internal/streamfront"
	"github.com/ackq/ackq/internal/server"
)

// brokerURL is never dialled: every connection is in memory.
const brokerURL = "amqp://" + server.User + ":" + server.Password + "@localhost:1/"

// A world is one run of a plan: a broker, a producer, and the members.
type world struct {
	*plan
	t       *testing.T
	history *history
	byID    map[string]*message
	ctx     context.Context // ends when the members should stop for good
	stop    context.CancelFunc

	broker    *server.Server
	admin     *amqp.Channel // never publishes, so an alarm does not stop it
	positions positions
	members   []*member
	pool      poolUse
	operator  operator
	requests  chan func() // see atRest
	cleanup   []func() error

	front        *streamfront.Front // nil unless the plan has a Transport
	producerLink *link              // has sockets only for the stream protocol

	streamOutages, streamStalls, elections                                         condition
	outages, unseenCuts, unassigned, alarms, nacks, storeDown, failing, requeueing condition

	published  atomic.Int32 // how many of the messages
	linkWasCut atomic.Bool  // since the last look
	browsed    atomic.Bool
	silencings atomic.Int32 // faults so far that made the stream protocol silent

	// These belong to the goroutine of play.
	readLetters []string          // the IDs in a dead-letter queue that was then deleted
	inTransit   map[*message]bool // see noteCut
	sentBack    map[string]bool   // see noteSentBack
	silences    map[*process]time.Time

	mu        sync.Mutex
	processes []*process
}

// A condition counts the faults that keep it on.
type condition struct{ atomic.Int32 }

func (c *condition) on() bool { return c.Load() > 0 }

func newWorld(t *testing.T, p *plan, h *history) *world {
	h.begin()
	w := &world{
		plan: p, t: t, history: h, broker: server.New(), requests: make(chan func()), positions: positions{at: map[string]int64{}},
		byID: map[string]*message{}, inTransit: map[*message]bool{}, sentBack: map[string]bool{}, silences: map[*process]time.Time{},
	}
	if p.drawn["rabbitmq-4.3"] {
		w.broker.SetVersion(server.V43)
	}
	if w.producerLink = (&link{world: w}); isNative(p) {
		w.front = streamfront.New(w.broker, p.seed)
	}
	w.ctx, w.stop = context.WithCancel(context.Background())
	for _, m := range p.messages {
		w.byID[m.id] = m
	}
	for range p.members {
		m := new(member)
		m.current.Store(w.newProcess())
		w.members = append(w.members, m)
	}
	return w
}

func (w *world) close() {
	w.stop()
	for _, f := range w.cleanup {
		_ = f()
	}
	if w.front != nil {
		w.front.Close()
	}
	w.broker.Close()
	time.Sleep(time.Minute) // for goroutines that end on a timer
}

// check is for the test's own calls to the broker.
func (w *world) check(err error) {
	if err != nil {
		w.history.failf("the test's own call failed: %v", err)
	}
}

// must is check for a call that the run cannot do without.
func (w *world) must(err error) {
	if err != nil {
		w.t.Fatal(err)
	}
}

// channel opens a connection that no fault cuts.
func (w *world) channel() *amqp.Channel {
	conn, err := amqp.DialConfig(brokerURL, amqp.Config{Dial: func(string, string) (net.Conn, error) { return w.broker.Connect() }})
	if err != nil {
		w.t.Fatal(err)
	}
	w.cleanup = append(w.cleanup, conn.Close)
	ch, err := conn.Channel()
	if err != nil {
		w.t.Fatal(err)
	}
	return ch
}

// play runs the plan until all is done or a rule is broken, and stops the members.
func (w *world) play() {
	w.admin = w.channel()
	produce := w.newProducer()
	w.startPool()
	var events, members sync.WaitGroup
	for _, m := range w.members {
		members.Go(func() { m.supervise(w) })
	}
	events.Go(produce)
	for _, f := range w.faults {
		events.Go(func() { w.inject(f) })
	}

	eventsOver := whenDone(&events)
	overAt, finished := time.Now(), false
	w.watch(func() bool {
		if runs, _ := w.history.progress(); w.history.failed() || w.stopAfter > 0 && runs >= w.stopAfter {
			return true
		}
		if !eventsOver.Load() {
			overAt = time.Now()
			return false
		}
		finished = w.checkFinished(time.Since(overAt))
		return finished
	})
	if finished {
		w.checkLagEnds()
	}
	w.checkBalance()
	w.stop()
	membersOver := whenDone(&members)
	w.watch(func() bool { return eventsOver.Load() && membersOver.Load() })
}

func whenDone(wg *sync.WaitGroup) *atomic.Bool {
	done := new(atomic.Bool)
	go func() {
		wg.Wait()
		done.Store(true)
	}()
	return done
}

// watch checks Status whenever all goroutines are at rest: after each start and
// end of a handler, and less and less often in between.
func (w *world) watch(done func() bool) {
	const first, longest = time.Millisecond, 3 * time.Second
	for pause := first; ; pause = min(7*pause, longest) {
		request := func() {}
		select {
		case <-w.history.changed:
			pause = first
		case request = <-w.requests:
			pause = first
		case <-time.After(pause):
		}
		synctest.Wait()
		w.noteCut()
		w.noteSentBack()
		w.checkStatus()
		w.checkPoolBusy()
		if request(); done() {
			return
		}
	}
}

// atRest runs f while nothing else happens.
func (w *world) atRest(f func()) {
	done := make(chan struct{})
	w.requests <- func() {
		defer close(done)
		f()
	}
	<-done
}

// owner is the name that the side queues' names start with.
func (w *world) owner() string {
	if isStream(w.plan) {
		return source + "@" + cmp.Or(w.streamCfg.Group, "ungrouped")
	}
	return source
}

func (w *world) dlq() string { return w.owner() + ".dlq" }

func (w *world) idsIn(queue string) (ids []string) {
	messages, _ := w.broker.Messages(queue)
	for _, m := range messages {
		ids = append(ids, m.Properties.MessageID)
	}
	return ids
}

func (w *world) partitions() (names []string) {
	for i := range w.streamCfg.Options.Partitions {
		names = append(names, fmt.Sprint(source, "-", i))
	}
	for _, key := range w.streamCfg.Options.BindingKeys {
		names = append(names, source+"-"+key)
	}
	if names == nil {
		return []string{source}
	}
	return names
}

// unread returns the IDs in the stream that are beyond its stored positions.
func (w *world) unread() (ids []string) {
	for _, name := range w.partitions() {
		inStream := w.idsIn(name)
		if position, found := w.positions.load(name); found {
			inStream = inStream[min(int(position)+1, len(inStream)):]
		}
		ids = append(ids, inStream...)
	}
	return ids
}
