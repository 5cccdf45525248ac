package integration_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/offset/brokerstore"
	"github.com/ackq/ackq/publisher"
)

// tokenLife leaves a busy broker time for a consumer's declarations, and then for a renewal.
const tokenLife = 20 * time.Second

// A tokenBed is a bed whose Conn logs in with a token.
type tokenBed struct {
	*bed
	issuer  rig.Issuer
	expires time.Time // when the first token does
	first   string
	pub     *publisher.Publisher

	mu     sync.Mutex
	supply func() (string, error)
}

func newTokenBed(t *testing.T, life time.Duration) *tokenBed {
	t.Helper()
	b := &tokenBed{issuer: mq.Issuer(t), bed: newBed(t, "quorum")}
	b.must(b.conn.DeclareQueue(b.ctx, b.queue, broker.QueueOptions{}))
	b.expires = time.Now().Add(life).Truncate(time.Second)
	b.first = b.issuer.Token(b.expires)
	b.give(b.first)
	t.Cleanup(func() {
		if b.logs.Count("eyJ") > 0 {
			t.Error("the log shows a token")
		}
	})
	return b
}

func (b *tokenBed) lasting() string { return b.issuer.Token(time.Now().Add(time.Hour)) }

func (b *tokenBed) give(token string) { b.answer(func() (string, error) { return token, nil }) }

func (b *tokenBed) answer(supply func() (string, error)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.supply = supply
}

func (b *tokenBed) credentials(context.Context) (user, password string, err error) {
	b.mu.Lock()
	supply := b.supply
	b.mu.Unlock()
	password, err = supply()
	return "", password, err
}

// connect opens both sockets.
func (b *tokenBed) connect(d broker.Dialer, url string) {
	b.t.Helper()
	var err error
	d.Logger = b.logs.Logger()
	b.conn, err = d.Dial(b.ctx, url)
	b.must(err)
	b.t.Cleanup(func() { _ = b.conn.Close() })
	b.pub, err = publisher.New(b.ctx, b.conn, publisher.Config{})
	b.must(err)
	b.must(b.publish("first"))
}

func (b *tokenBed) start() { b.connect(broker.Dialer{Credentials: b.credentials}, b.url) }

func (b *tokenBed) publish(id string) error {
	return b.pub.Publish(b.ctx, b.queue, envelope.Message{ID: id})
}

// outlive waits until the first token has expired, and the broker's caches have dropped it.
func (b *tokenBed) outlive() { time.Sleep(time.Until(b.expires) + time.Second) }

func (b *tokenBed) says(what string, status func() error) {
	b.t.Helper()
	rig.Eventually(b.t, "Status says "+what, func() bool { return strings.Contains(fmt.Sprint(status()), what) })
}

func (b *tokenBed) renewal() error { return b.conn.Status().RenewalErr }

// hold runs a consumer whose first handler runs until the function that it returns is
// called. That has it retried, and checks that it ran twice in all, on one connection.
func (b *tokenBed) hold() (w *worker, finish func()) {
	b.cfg.Retry = every(time.Millisecond, 2)
	var attempts journal[int]
	release := make(chan struct{})
	w = b.run(func(ctx context.Context, e *envelope.Envelope) error {
		if attempts.add(e.Attempt); e.Attempt > 1 {
			return e.Ack()
		}
		select {
		case <-release:
		case <-ctx.Done():
		}
		return errBoom
	})
	attempts.wait(b.t, 1)
	return w, func() {
		b.t.Helper()
		close(release)
		got := attempts.wait(b.t, 2)
		if s := b.conn.Status(); fmt.Sprint(got) != "[1 2]" || s != (broker.Status{Connected: true}) || w.Status().Err != nil {
			b.t.Errorf("attempts %v, Conn %+v, consumer %v", got, s, w.Status().Err)
		}
	}
}

// The scenarios mostly wait, so they run together whatever -parallel says.
func TestTokens(t *testing.T) {
	t.Parallel()
	var all sync.WaitGroup
	defer all.Wait()
	for name, scenario := range map[string]func(*tokenBed){
		"renewed in place": (*tokenBed).renewedInPlace, "cached until late": (*tokenBed).cachedUntilLate,
		"function fails": (*tokenBed).functionFails, "function hangs": (*tokenBed).functionHangs,
		"renewal refused": (*tokenBed).renewalRefused, "another subject": (*tokenBed).anotherSubject,
		"publish at expiry": (*tokenBed).publishAtExpiry, "long name at expiry": (*tokenBed).longNameAtExpiry,
		"retry at expiry": (*tokenBed).retryAtExpiry, "true refusal": (*tokenBed).trueRefusal,
		"in the URL": (*tokenBed).inTheURL, "store": (*tokenBed).store,
	} {
		all.Go(func() { t.Run(name, func(t *testing.T) { scenario(newTokenBed(t, tokenLife)) }) })
	}
}

func (b *tokenBed) renewedInPlace() {
	b.start()
	b.answer(func() (string, error) { return b.issuer.Token(time.Now().Add(tokenLife)), nil })
	_, finish := b.hold()
	b.outlive()
	finish()
	if n := b.proxy.Sent(proxy.Connection, proxy.ConnectionUpdateSecret); n < 2 || b.logs.Count("level=WARN msg=\"ackq: cannot") > 0 {
		b.t.Errorf("%d updates, or a warning", n)
	}
}

func (b *tokenBed) cachedUntilLate() {
	b.start()
	next := b.lasting()
	b.answer(func() (string, error) {
		if time.Until(b.expires) > tokenLife/3 {
			return b.first, nil
		}
		return next, nil
	})
	_, finish := b.hold()
	b.outlive()
	finish()
}

// recovers checks that the Conn says why renewal fails, and then that it is unharmed.
func (b *tokenBed) recovers(why string) {
	w, finish := b.hold()
	b.says(why, b.renewal)
	b.says(why, func() error { return w.Status().Err })
	b.logged("cannot renew the token")
	b.give(b.lasting())
	b.outlive()
	rig.Eventually(b.t, "it is renewed", func() bool { return b.renewal() == nil })
	finish()
}

func (b *tokenBed) functionFails() {
	b.start()
	b.answer(func() (string, error) { return "", errors.New("provider is down") })
	b.recovers("provider is down")
}

func (b *tokenBed) functionHangs() {
	b.connect(broker.Dialer{Credentials: b.credentials, Timeout: 2 * time.Second}, b.url)
	b.answer(func() (string, error) { <-b.ctx.Done(); return "", nil })
	b.recovers("no answer within 2s")
}

func (b *tokenBed) renewalRefused() {
	b.start()
	other := b.issuer
	other.Key = "not the broker's"
	b.give(other.Token(time.Now().Add(time.Hour)))
	b.recovers("signing key")
}

func (b *tokenBed) anotherSubject() {
	b.start()
	b.issuer.Subject = "another"
	b.give(b.lasting())
	var l rig.Ledger
	b.run(acker(&l))
	b.outlive()
	b.must(b.publish("later"))
	l.Sent("first", "later")
	l.Wait(b.t)
}

// waitsForAToken checks that call, made with an expired token, ends well once there is a new one.
func (b *tokenBed) waitsForAToken(call func() error) {
	b.outlive()
	b.says("the token has expired", func() error { return b.conn.Status().Err })
	done := make(chan error, 1)
	go func() { done <- call() }()
	b.logged("login refused; the token has expired")
	b.give(b.lasting())
	b.must(rig.Receive(b.t, "the call", done))
	rig.Eventually(b.t, "all is well", func() bool { return b.conn.Status().Connected && b.renewal() == nil })
}

func (b *tokenBed) publishAtExpiry() {
	b.start()
	b.waitsForAToken(func() error { return b.publish("later") })
	b.holds(b.queue, 2)
}

// The broker's reply has no room for the reason.
func (b *tokenBed) longNameAtExpiry() {
	name := b.queue + strings.Repeat("x", 230-len(b.queue))
	b.t.Cleanup(func() { mq.Delete(b.t, name) })
	b.start()
	b.waitsForAToken(func() error {
		return b.conn.DeclareQueue(b.ctx, name, broker.QueueOptions{Type: broker.Classic, NoDeadLetter: true})
	})
}

func (b *tokenBed) retryAtExpiry() {
	b.start()
	b.cfg.Retry = every(time.Millisecond, 2)
	expired := make(chan struct{})
	var retried atomic.Bool
	b.run(func(ctx context.Context, e *envelope.Envelope) error {
		if e.Attempt > 1 {
			retried.Store(true)
			return e.Ack()
		}
		select {
		case <-expired:
		case <-ctx.Done():
		}
		return errBoom
	})
	b.waitsForAToken(func() error { close(expired); return nil })
	rig.Eventually(b.t, "the retry runs", retried.Load)
	if b.logs.Count("ACCESS_REFUSED - write")+b.logs.Count("ACCESS_REFUSED - configure") > 0 {
		b.t.Error("it was taken for a missing permission")
	}
}

func (b *tokenBed) trueRefusal() {
	b.issuer.Scope = "rabbitmq.write:*/amq.default"
	b.give(b.lasting())
	b.start()
	pub, err := publisher.New(b.ctx, b.conn, publisher.Config{Exchange: "amq.direct"})
	b.must(err)
	if err := pub.Publish(b.ctx, "k", envelope.Message{}); !errors.Is(err, publisher.ErrRefused) {
		b.t.Errorf("publish: %v", err)
	}
	for _, name := range []string{b.queue, strings.Repeat("x", 230)} {
		if err := b.conn.DeclareQueue(b.ctx, name, broker.QueueOptions{}); !strings.Contains(fmt.Sprint(err), "ACCESS_REFUSED") {
			b.t.Errorf("declare: %v", err)
		}
	}
	if s := b.conn.Status(); s != (broker.Status{Connected: true}) {
		b.t.Errorf("%+v", s)
	}
}

func (b *tokenBed) inTheURL() {
	url := mq.URLFor(b.t, "", b.first, mq.Vhost(b.t))
	b.connect(broker.Dialer{}, url)
	w := b.run(acker(new(rig.Ledger)))
	b.outlive()
	_, redial := broker.Dial(b.ctx, url)
	for _, status := range []func() error{
		func() error { return b.conn.Status().Err }, func() error { return w.Status().Err }, func() error { return redial },
	} {
		b.says("the token has expired", status)
		b.says("set Dialer.Credentials", status)
	}
	b.logged("the token has expired")
}

func (b *tokenBed) store() {
	url, stream := mq.StreamURL(b.t), mq.Queue(b.t)
	mq.Declare(b.t, stream, "stream", nil)
	s, err := brokerstore.Dialer{}.DialWithCredentials(b.ctx, b.credentials, url)
	b.must(err)
	defer func() { _ = s.Close() }()
	b.must(s.Save(b.ctx, "g", map[string]int64{stream: 1}))
	b.give(b.lasting())
	for position := int64(2); time.Since(b.expires) < 2*time.Second; position++ { // the broker refuses first, and hangs up later
		b.must(s.Save(b.ctx, "g", map[string]int64{stream: position}))
		time.Sleep(20 * time.Millisecond)
	}
}

func TestATokenExpiresDuringAnAlarm(t *testing.T) {
	mq.Issuer(t)
	lift := mq.Alarm(t)
	b := newTokenBed(t, 6*time.Second) // other tests wait for this one
	var err error
	b.conn, err = broker.Dialer{Credentials: b.credentials, Logger: b.logs.Logger()}.Dial(b.ctx, b.url)
	b.must(err)
	defer b.conn.Close()
	b.pub, err = publisher.New(b.ctx, b.conn, publisher.Config{})
	b.must(err)
	done := make(chan error, 1)
	go func() { done <- b.publish("blocked") }()
	b.logged("has blocked publishing")
	b.give(b.lasting())

	b.logged("while it blocks publishing")
	b.outlive()
	b.must(b.conn.DeclareQueue(b.ctx, b.queue, broker.QueueOptions{}))
	lift()
	b.must(rig.Receive(t, "the publish", done))
	rig.Eventually(t, "all is well", func() bool { return b.conn.Status().Connected && b.renewal() == nil })
	if b.logs.Count("connection lost; reconnecting\" socket=consume") > 0 {
		t.Error("the consuming socket was lost")
	}
}
