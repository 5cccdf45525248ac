package link

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// maxRefreshWait is the time between calls of Dialer.Credentials if the secret's expiry is
	// not known. It is also the longest wait after a call that returned no new secret.
	maxRefreshWait = time.Minute

	// minRefreshWait is the shortest wait while a token has not expired.
	minRefreshWait = 100 * time.Millisecond

	// expiredRefreshWait is the wait once the token has expired. It is also the shortest
	// wait after a renewal.
	expiredRefreshWait = time.Second
)

var (
	errOtherUser  = errors.New("the credentials are another user's")
	errNoNewToken = errors.New("Dialer.Credentials returns no newer token")
)

// A renewal replaces the secret of one Session before it expires. Reconnecting instead
// would redeliver every message that is being handled.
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
			r.link.log.Error("the token has expired", "fix", r.link.conn.expiryAdvice())
		}
		return
	}
	for justRenewed := true; Sleep(ctx, refreshWait(r.deadline, time.Now(), justRenewed)); {
		err := r.try(ctx)
		switch justRenewed = err == nil; {
		case ctx.Err() != nil, r.session.Lost():
			return
		case err == nil:
			r.link.log.Info("renewed the token")
		case errors.Is(err, errOtherUser): // they apply to the next connection; each further call might create a user
			r.report(nil)
			return
		case errors.Is(err, errNoNewToken) && (r.deadline.IsZero() || time.Now().Before(r.deadline)):
			r.report(nil)
		default:
			r.report(err)
		}
	}
}

// refreshWait returns half of the time that is left. So a function that caches its token until
// shortly before expiry is still called in time. One that does not cache is called once.
func refreshWait(deadline, now time.Time, justRenewed bool) time.Duration {
	switch left := deadline.Sub(now); {
	case deadline.IsZero():
		return maxRefreshWait
	case justRenewed || left <= 0:
		return max(left/2, expiredRefreshWait)
	default:
		return min(max(left/2, minRefreshWait), maxRefreshWait)
	}
}

func (r *renewal) try(ctx context.Context) error {
	conn := r.link.conn
	callCtx, cancel := context.WithTimeoutCause(ctx, conn.cfg.Timeout, timeoutError(conn.cfg.Timeout))
	defer cancel()
	next, err := conn.credentials(callCtx)
	switch {
	case err != nil:
		return err
	case next.user != r.secret.user && !r.secret.isToken(): // a token names its own user
		return errOtherUser
	case !next.replaces(r.secret):
		return errNoNewToken
	}
	if err := r.check(ctx, next); err != nil {
		return err
	}
	deadline := next.deadline(time.Now())
	if err := r.send(next); err != nil {
		return err
	}
	expired := r.session.sock.filter.pastExpiry()
	r.secret, r.deadline = next, deadline
	if r.report(nil); expired { // errors about the old token may still be in transit
		Sleep(ctx, SlowCallTimeout)
	}
	r.session.sock.filter.expires.Store(&deadline)
	return nil
}

// check logs in with next on a separate connection, for two reasons. The broker closes
// a connection whose new secret it refuses, although the old one may still be valid.
// And it accepts an update with a token that has expired.
func (r *renewal) check(ctx context.Context, next secret) error {
	conn, e := r.link.conn, r.session.endpoint
	limit := e.timeout
	if left := time.Until(r.deadline); left > 0 { // a slow login must leave time for the update
		limit = min(limit, max(left/2, expiredRefreshWait))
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
	} else if code := Code(err); isPermanent(err) && (code == amqp.AccessRefused || code == amqp.NotAllowed) {
		return fmt.Errorf("the broker refuses what Dialer.Credentials returns: %w", err)
	}
	return nil // another failure, such as a connection limit, does not prevent the update
}

// send returns when the broker has answered, or the Session is lost.
func (r *renewal) send(next secret) error {
	done := make(chan error, 1)
	go func() { done <- r.session.conn.UpdateSecret(next.password, "ackq renews it") }()
	select {
	case err := <-done:
		return err
	case <-time.After(SlowCallTimeout):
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

// An expiry says when a Session's secret expires, and why renewing it failed.
type expiry struct {
	at      time.Time // zero if it is not known
	failure error     // from the latest try at renewing it
}

// RenewalErr says why the Link's secret is not being renewed, or returns nil, and
// whether the secret has expired.
func (l *Link) RenewalErr() (expired bool, _ error) {
	l.mu.Lock()
	e := l.expiry
	l.mu.Unlock()
	switch expired = !e.at.IsZero() && !time.Now().Before(e.at); {
	case expired && e.failure == nil:
		return true, fmt.Errorf("the token has expired; %s", l.conn.expiryAdvice())
	case expired:
		return true, fmt.Errorf("the token has expired, and cannot be renewed: %w", e.failure)
	case e.failure != nil:
		return false, fmt.Errorf("cannot renew the token: %w", e.failure)
	}
	return false, nil
}

// RenewalErr says why the secret of either socket is not being renewed, or returns nil.
func (c *Conn) RenewalErr() error {
	_, in := c.Consume.RenewalErr()
	expired, out := c.Publish.RenewalErr()
	if in == nil || expired {
		return out
	}
	return in
}
