package sendnow_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/bubble"
	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/sendnow"
	"github.com/ackq/ackq/internal/server"
	"github.com/ackq/ackq/publisher"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A world has the queues "mine" and "other", on virtual time. Each has retries and a scheduled message in two levels.
type world struct {
	*testing.T
	mq    *server.Server
	conn  *broker.Conn
	began time.Time

	mu   sync.Mutex
	runs map[string][]time.Duration // by ID: when it ran, but for a first attempt that failed
}

// The waits of each queue's messages. The last is that of the scheduled one.
var waits = []time.Duration{100 * time.Second, 101 * time.Second, 200 * time.Second, 201 * time.Second, 202 * time.Second}

const retries = 4

func virtually(t *testing.T, test func(*world)) {
	bubble.Test(t, func(t *testing.T) {
		defer time.Sleep(time.Minute) // for goroutines that end on a timer
		w := &world{T: t, mq: server.New(), runs: map[string][]time.Duration{}, began: time.Now()}
		defer w.mq.Close()
		w.conn = w.dial(func(c net.Conn) net.Conn { return c })
		defer w.conn.Close()
		for _, queue := range []string{"mine", "other"} {
			c, err := consumer.New(t.Context(), w.conn, consumer.Config{Queue: queue, NoCrashProtection: true})
			w.must(err)
			go func() { _ = c.Run(context.Background(), w.handle) }()
		}
		w.fill()
		test(w)
	})
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) dial(wrap func(net.Conn) net.Conn) *broker.Conn {
	dial := func(context.Context, string, string) (net.Conn, error) {
		conn, err := w.mq.Connect()
		return wrap(conn), err
	}
	dialer := broker.Dialer{NetDial: dial, Logger: slog.New(slog.DiscardHandler)}
	conn, err := dialer.Dial(w.Context(), "amqp://"+server.User+":"+server.Password+"@localhost:1/")
	w.must(err)
	return conn
}

func (w *world) handle(_ context.Context, e *envelope.Envelope) error {
	if wait, err := time.ParseDuration(e.Type); err == nil && e.Attempt == 1 {
		return e.RetryAfter(wait, errors.New("boom"))
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.runs[e.ID] = append(w.runs[e.ID], time.Since(w.began))
	return e.Ack()
}

func (w *world) fill() {
	pub, err := publisher.New(w.Context(), w.conn, publisher.Config{})
	w.must(err)
	for i, wait := range waits {
		for _, queue := range []string{"mine", "other"} {
			if m := (envelope.Message{ID: fmt.Sprint(queue, i)}); i < retries {
				m.Type = wait.String()
				w.must(pub.Publish(w.Context(), queue, m))
			} else {
				w.must(pub.PublishAt(w.Context(), queue, m, w.began.Add(wait)))
			}
		}
	}
	w.must(pub.Close(w.Context()))
	time.Sleep(10 * time.Second) // so that a message which began its wait again would be late
}

// addRetries adds n for "mine", with no ID and a body of that size.
func (w *world) addRetries(n, size int) {
	pub, err := publisher.New(w.Context(), w.conn, publisher.Config{})
	w.must(err)
	for range n {
		w.must(pub.Publish(w.Context(), "mine", envelope.Message{Type: "250s", Body: make([]byte, size)}))
	}
	w.must(pub.Close(w.Context()))
	time.Sleep(time.Second)
}

func (w *world) send(conn *broker.Conn) (int, error) {
	return sendnow.Queue(w.Context(), handle.Link(conn), []string{"mine"}, nil)
}

func (w *world) wantWaiting(queue string, want int) {
	w.Helper()
	waiting, err := link.Lookup(w.Context(), handle.Link(w.conn).Consume, func(s *link.Session) (map[string]*delay.Waiting, error) {
		return delay.Count(w.Context(), s, []string{queue})
	})
	w.must(err)
	if got := waiting[queue]; got.Retries != want || got.Scheduled != 1 {
		w.Errorf("%s has %+v, want %d retries and a scheduled message", queue, got, want)
	}
}

// wantRuns checks that each retry of "mine" has run early, up to most times, and all else once and on time.
func (w *world) wantRuns(most int) {
	w.Helper()
	time.Sleep(5 * time.Minute)
	w.mu.Lock()
	defer w.mu.Unlock()
	for i, wait := range waits {
		for _, queue := range []string{"mine", "other"} {
			runs := w.runs[fmt.Sprint(queue, i)]
			ok := len(runs) == 1 && runs[0] >= wait && runs[0] < wait+time.Second
			if queue == "mine" && i < retries {
				ok = len(runs) >= 1 && len(runs) <= most && runs[len(runs)-1] < waits[0]
			}
			if !ok {
				w.Errorf("message %d of %s was due after %v, and ran after %v", i, queue, wait, runs)
			}
		}
	}
}

func TestOnlyTheRetriesOfTheQueueAreSent(t *testing.T) {
	virtually(t, func(w *world) {
		w.wantWaiting("mine", retries)
		for _, want := range []int{retries, 0} {
			if n, err := w.send(w.conn); n != want || err != nil {
				w.Errorf("it sent %d with the error %v, want %d", n, err, want)
			}
			w.wantWaiting("mine", 0)
			w.wantWaiting("other", retries)
		}
		w.wantRuns(1)
	})
}

// A cutter cuts an operator's link at one write. It counts from the first publish, and only the methods of
// class basic and the two writes after each. In the others a call only looks.
type cutter struct {
	kill bool // it closes every socket, and lets none open again

	mu            sync.Mutex
	writesLeft    int
	sinceBasic    int
	counting, cut bool
	sockets       []net.Conn
}

type cutConn struct {
	net.Conn
	*cutter
}

func (c *cutter) wrap(conn net.Conn) net.Conn {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sockets = append(c.sockets, conn); c.kill && c.cut {
		_ = conn.Close()
	}
	return cutConn{conn, c}
}

func (c cutConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	const classAt, basic = 8, 60
	if c.sinceBasic++; len(p) > classAt && p[classAt] == basic {
		c.sinceBasic = 0
	}
	if c.counting = c.counting || bytes.Contains(p, []byte("send.probe")); c.counting && c.sinceBasic <= 2 {
		c.writesLeft--
	}
	if c.writesLeft == 0 && !c.cut {
		c.cut = true
		for _, socket := range c.sockets {
			if c.kill || socket == c.Conn {
				_ = socket.Close()
			}
		}
	}
	c.mu.Unlock()
	return c.Conn.Write(p)
}

func TestACutAtAnyStepLosesNothing(t *testing.T) {
	for name, kill := range map[string]bool{"one socket": false, "the process": true} {
		t.Run(name, func(t *testing.T) {
			n := 0
			for reached := true; reached && !t.Failed(); {
				n++
				virtually(t, func(w *world) { reached = w.cutAndRepeat(&cutter{kill: kill, writesLeft: n}) })
			}
			if t.Logf("the last cut was at write %d", n); n < 20 {
				t.Error("a whole call has more writes than that")
			}
		})
	}
}

// cutAndRepeat reports whether the call had enough writes to be cut.
func (w *world) cutAndRepeat(c *cutter) bool {
	conn := w.dial(c.wrap)
	ctx, cancel := context.WithTimeout(w.Context(), 20*time.Second)
	defer cancel()
	sent, err := sendnow.Queue(ctx, handle.Link(conn), []string{"mine"}, nil)
	_ = conn.Close()
	if _, err := w.send(w.conn); err != nil {
		w.Errorf("the second call: %v", err)
	}
	w.wantWaiting("other", retries)
	if w.wantRuns(2); w.Failed() {
		w.Logf("the call that was cut sent %d, with the error %v", sent, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.cut
}

func TestRetriesWaitOnIfTheBrokerRefusesTheirCopies(t *testing.T) {
	virtually(t, func(w *world) {
		n, err := sendnow.Queue(w.Context(), handle.Link(w.conn), []string{"mine"}, func(int) { w.mq.NackPublishes(true) })
		if n == 0 || n == retries || !strings.Contains(fmt.Sprint(err), "full or unavailable") {
			w.Errorf("it sent %d with the error %v", n, err)
		}
		w.mq.NackPublishes(false)
		if rest, err := w.send(w.conn); rest != retries-n || err != nil {
			w.Errorf("after %d it sent %d with the error %v", n, rest, err)
		}
		w.wantRuns(1)
	})
}

func TestAnAlarmDuringACallFreesTheLevel(t *testing.T) {
	virtually(t, func(w *world) {
		n, err := sendnow.Queue(w.Context(), handle.Link(w.conn), []string{"mine"}, func(int) { w.mq.BlockPublishers(true) })
		if n == 0 || n == retries || !strings.Contains(fmt.Sprint(err), "blocked publishing") {
			w.Errorf("it sent %d with the error %v", n, err)
		}
		for name, count := range w.mq.Counts() {
			if strings.HasPrefix(name, "ackq.delay") && count.Unacked > 0 {
				w.Errorf("%d messages of %s are held", count.Unacked, name)
			}
		}
		w.mq.BlockPublishers(false)
		time.Sleep(time.Second)
		_, err = w.send(w.conn)
		w.must(err)
		w.wantRuns(2)
	})
}

func TestRetriesThatDoNotFitInMemoryAreSentInTurns(t *testing.T) {
	virtually(t, func(w *world) {
		const more, fit = 40, 16
		w.addRetries(more, 1<<20)
		last := 0
		n, err := sendnow.Queue(w.Context(), handle.Link(w.conn), []string{"mine"}, func(sent int) {
			if sent-last > fit+retries {
				w.Errorf("it has held %d at once", sent-last)
			}
			last = sent
			time.Sleep(time.Second) // so that all the rest arrives
		})
		if n != retries+more || last != n || err != nil {
			w.Errorf("it sent %d and reported %d, with the error %v", n, last, err)
		}
		w.wantRuns(1)
	})
}

// A slowAcks is a connection to a broker that takes 50 ms over each ack.
type slowAcks struct {
	net.Conn
	unanswered *atomic.Int64
}

func (c slowAcks) Write(p []byte) (int, error) {
	c.unanswered.Add(int64(bytes.Count(p, []byte{0, 0, 0, 13, 0, 60, 0, 80}))) // the size and the method of an ack
	return c.Conn.Write(p)
}

func (c slowAcks) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	time.Sleep(time.Duration(c.unanswered.Swap(0)) * 50 * time.Millisecond)
	return n, err
}

func TestABrokerThatIsSlowToAckHasNotStalled(t *testing.T) {
	virtually(t, func(w *world) {
		const more = 1000
		w.addRetries(more, 0)
		conn := w.dial(func(c net.Conn) net.Conn { return slowAcks{c, new(atomic.Int64)} })
		defer conn.Close()
		if n, err := w.send(conn); n != retries+more || err != nil {
			w.Errorf("it sent %d with the error %v", n, err)
		}
	})
}
