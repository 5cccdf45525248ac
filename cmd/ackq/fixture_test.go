package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
)

// nasty has a control, a C1 code, DEL, a bidi override and invalid UTF-8.
const nasty = "\x1b[2J\u009b\x7f\u202e\r\xff"

// A scene is an embedded broker with the queue "q".
type scene struct {
	*testing.T
	ctx    context.Context
	broker *ackqtest.Broker
	conn   *broker.Conn
}

func newScene(t *testing.T) *scene {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	s := &scene{T: t, ctx: ctx, broker: ackqtest.NewBroker()}
	var err error
	s.conn, err = broker.Dialer{Logger: slog.New(slog.DiscardHandler)}.Dial(ctx, s.broker.URL)
	s.must(err)
	t.Cleanup(func() { cancel(); _ = s.conn.Close(); s.broker.Close() })
	s.must(s.conn.DeclareQueue(ctx, "q", broker.QueueOptions{}))
	return s
}

func (s *scene) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *scene) send(key string, m envelope.Message) {
	s.Helper()
	pub, err := publisher.New(s.ctx, s.conn, publisher.Config{})
	s.must(err)
	s.must(errors.Join(pub.Publish(s.ctx, key, m), pub.Close(s.ctx)))
}

func (s *scene) park(cause string, m envelope.Message) {
	s.Helper()
	s.send("q", m)
	c, err := consumer.New(s.ctx, s.conn, consumer.Config{Queue: "q"})
	s.must(err)
	e, err := c.Next(s.ctx)
	s.must(err)
	s.must(errors.Join(e.DeadLetter(errors.New(cause)), c.Close(s.ctx)))
}

// parkThree parks a and c for a timeout, and b as declined.
func (s *scene) parkThree() {
	s.Helper()
	s.park("timeout", envelope.Message{ID: "a"})
	s.park("declined", envelope.Message{ID: "b"})
	s.park("timeout", envelope.Message{ID: "c"})
}

func (s *scene) messages(queue string) []ackqtest.Message {
	s.Helper()
	messages, err := s.broker.Messages(queue)
	s.must(err)
	return messages
}

// holds checks the IDs in a queue, which are one letter each.
func (s *scene) holds(queue, want string) {
	s.Helper()
	got := ""
	for _, m := range s.messages(queue) {
		got += m.ID
	}
	if got != want {
		s.Fatalf("%s holds %q, want %q", queue, got, want)
	}
}

func (s *scene) until(what string, cond func() bool) {
	s.Helper()
	for !cond() {
		if s.ctx.Err() != nil {
			s.Fatal("timed out waiting until", what)
		}
		time.Sleep(2 * time.Millisecond)
	}
}

// A call is one run of the program.
type call struct {
	s              *scene
	stdout, stderr syncBuffer
	signal, again  context.CancelFunc
	code           chan exitCode
}

func (s *scene) start(p process, args ...string) *call {
	c := &call{s: s, code: make(chan exitCode, 1)}
	ctx, signal := context.WithCancel(s.ctx)
	p.forceStop, c.again = context.WithCancel(s.ctx)
	c.signal, p.args, p.stderr = signal, args, &c.stderr
	p.env = append(p.env, "ACKQ_URL="+s.broker.URL, "PATH="+os.Getenv("PATH"))
	if p.stdout == nil {
		p.stdout = &c.stdout
	}
	go func() { c.code <- newApp(ctx, p).run(ctx) }()
	return c
}

func (s *scene) ackq(args ...string) *call { return s.start(input(""), args...) }

func input(text string) process { return process{stdin: strings.NewReader(text)} }

// exits waits for the end, and checks the code and that nothing raw was printed.
func (c *call) exits(want exitCode) *call {
	c.s.Helper()
	got := <-c.code
	all := c.stdout.String() + c.stderr.String()
	if got != want || c.s.ctx.Err() != nil {
		c.s.Fatalf("exit code %d, want %d (%v):\n%s", got, want, c.s.ctx.Err(), all)
	}
	if strings.ContainsAny(all, "\x00\x1b\u009b\x7f\u202e\r") || strings.ToValidUTF8(all, "") != all {
		c.s.Fatalf("raw output: %q", all)
	}
	return c
}

func (c *call) prints(want ...string) *call {
	c.s.Helper()
	c.s.contains(c.stdout.String(), want...)
	return c
}

func (c *call) says(want ...string) {
	c.s.Helper()
	c.s.contains(c.stderr.String(), want...)
}

func (c *call) awaitNote(text string) {
	c.s.Helper()
	c.s.until("it says "+text, func() bool { return strings.Contains(c.stderr.String(), text) })
}

// contains ignores the padding of tables.
func (s *scene) contains(got string, want ...string) {
	s.Helper()
	for _, w := range want {
		if !strings.Contains(strings.Join(strings.Fields(got), " "), w) {
			s.Errorf("no %q in:\n%.2000s", w, got)
		}
	}
}

type syncBuffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.String()
}

// failing returns a stdout whose writes fail.
func failing(errno syscall.Errno) process {
	r, w := io.Pipe()
	_ = r.CloseWithError(&fs.PathError{Op: "write", Path: "stdout", Err: errno})
	return process{stdout: w}
}
