package link

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// askEvery is how often Dialer.Credentials is asked about a secret whose expiry is
	// not known, and the longest wait after it has brought nothing new.
	askEvery = time.Minute

	// askSoon is the shortest wait before a token expires.
	askSoon = 100 * time.Millisecond

	// askLate is the wait once it has expired, and the shortest after a renewal.
	askLate = time.Second
)

var (
	errOtherUser  = errors.New("the credentials are another user's")
	errNothingNew = errors.New("Dialer.Credentials returns no newer token")
)

// A renewal replaces the secret of one Session before it expires. Closing the
// connection in its place would repeat every running handler.
type renewal struct {
	link     *Link
	session  *Session
	secret   secret
	deadline time.Time // zero if it is not known
}

// keepRenewed renews the secret of s until stop is called, which must be after s is lost or closed.
func (l *Link) keepRenewed(ctx context.Context, s *Session) (stop func()) {
	deadline := s.secret.deadline(time.Now())
	if s.endpoint.mechanism == "EXTERNAL" || l.conn.cfg.Credentials == nil && deadline.IsZero() {
		return func() {}
	}
	r := &renewal{link: l, session: s, secret: s.secret, deadline: deadline}
	s.sock.filter.expires.Store(&deadline)
	r.report(nil)
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		r.run(ctx)
	}()
	return func() {
		cancel()
		<-done
		l.update(func() { l.expiry = expiry{} })
	}
}

func (r *renewal) run(ctx context.Context) {
	if r.link.conn.cfg.Credentials == nil {
		if Sleep(ctx, time.Until(r.deadline)) {
			r.link.log.Error("the token has expired", "fix", r.link.conn.mendExpiry())
		}
		return
	}
	for fresh := true; Sleep(ctx, nextAsk(r.deadline, time.Now(), fresh)); {
		err := r.try(ctx)
		switch fresh = err == nil; {
		case ctx.Err() != nil, r.session.Lost():
			return
		case err == nil:
			r.link.log.Info("renewed the token")
		case errors.Is(err, errOtherUser): // for the next connection; asking again might create a user each time
			r.report(nil)
			return
		case errors.Is(err, errNothingNew) && (r.deadline.IsZero() || time.Now().Before(r.deadline)):
			r.report(nil)
		default:
			r.report(err)
		}
	}
}

// nextAsk is half of the time that is left. So a function that caches its token until
// shortly before the end is still asked in time, and one that does not is asked once.
func nextAsk(deadline, now time.Time, fresh bool) time.Duration {
	switch left := deadline.Sub(now); {
	case deadline.IsZero():
		return askEvery
	case fresh || left <= 0:
		return max(left/2, askLate)
	default:
		return min(max(left/2, askSoon), askEvery)
	}
}

func (r *renewal) try(ctx context.Context) error {
	conn := r.link.conn
	asking, cancel := context.WithTimeoutCause(ctx, conn.cfg.Timeout, noAnswer(conn.cfg.Timeout))
	defer cancel()
	next, err := conn.credentials(asking)
	switch {
	case err != nil:
		return err
	case next.user != r.secret.user && !r.secret.isToken(): // a token names its own user
		return errOtherUser
	case !next.replaces(r.secret):
		return errNothingNew
	}
	if err := r.check(ctx, next); err != nil {
		return err
	}
	deadline := next.deadline(time.Now())
	if err := r.send(next); err != nil {
		return err
	}
	late := r.session.sock.filter.pastExpiry()
	r.secret, r.deadline = next, deadline
	if r.report(nil); late { // refusals of the old one may still be on their way
		Sleep(ctx, Patience)
	}
	r.session.sock.filter.expires.Store(&deadline)
	return nil
}

// check logs in with next on a connection of its own. The broker closes a connection
// whose new secret it refuses, while the old one may be good for a while yet. It also
// accepts an update with a token that has expired.
func (r *renewal) check(ctx context.Context, next secret) error {
	conn, e := r.link.conn, r.session.endpoint
	limit := e.timeout
	if left := time.Until(r.deadline); left > 0 { // a slow login must leave time for the update
		limit = min(limit, max(left/2, askLate))
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var s *Session
	var err error
	if conn.protect(dialCallbacks, func() { s, err = conn.login(ctx, e, next, "token check") }) != nil {
		return nil
	}
	if err == nil {
		s.close()
	} else if code := Code(err); refused(err) && (code == amqp.AccessRefused || code == amqp.NotAllowed) {
		return fmt.Errorf("the broker refuses what Dialer.Credentials returns: %w", err)
	}
	return nil // a limit on connections, say, is no reason not to try
}

// send returns when the broker has answered, or the Session is lost.
func (r *renewal) send(next secret) error {
	done := make(chan error, 1)
	go func() { done <- r.session.conn.UpdateSecret(next.password, "ackq renews it") }()
	select {
	case err := <-done:
		return err
	case <-time.After(Patience):
	}
	if blocked := r.link.State().Blocked; blocked != "" {
		r.report(fmt.Errorf("the broker does not read the new one while it blocks publishing: %s", blocked))
	} else {
		r.report(errors.New("the broker is slow to accept the new one"))
	}
	return <-done
}

func (r *renewal) report(err error) {
	r.link.update(func() { r.link.expiry = expiry{r.deadline, err} })
	if err != nil {
		r.link.log.Warn("cannot renew the token; trying again", "error", err)
	}
}

// An expiry is what a Link knows about the end of its Session's secret.
type expiry struct {
	at      time.Time // zero if it is not known
	failure error     // of the latest try at renewing it
}

// Renewal says why the Link's secret is not being renewed, or returns nil, and
// whether the secret has expired.
func (l *Link) Renewal() (expired bool, _ error) {
	l.mu.Lock()
	e := l.expiry
	l.mu.Unlock()
	switch expired = !e.at.IsZero() && !time.Now().Before(e.at); {
	case expired && e.failure == nil:
		return true, fmt.Errorf("the token has expired; %s", l.conn.mendExpiry())
	case expired:
		return true, fmt.Errorf("the token has expired, and cannot be renewed: %w", e.failure)
	case e.failure != nil:
		return false, fmt.Errorf("cannot renew the token: %w", e.failure)
	}
	return false, nil
}

// Renewal says why the secret of either socket is not being renewed, or returns nil.
func (c *Conn) Renewal() error {
	_, in := c.Consume.Renewal()
	expired, out := c.Publish.Renewal()
	if in == nil || expired {
		return out
	}
	return in
}
