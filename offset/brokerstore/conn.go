package brokerstore

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	client "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"

	"github.com/ackq/ackq/internal/hook"
	"github.com/ackq/ackq/internal/topology"
)

// The client keeps a little memory for each query that is answered with anything
// but a position, so a connection is replaced after this many.
const maxFailedQueries = 10_000

// A check that takes longer than slowCheck is made again: the process may have been frozen, and the answer may be old.
const slowCheck = time.Second

var errLost = errors.New("the connection was lost")

// A conn is one connection of the stream client, which never reconnects.
type conn struct {
	env           *client.Environment
	timeout       time.Duration
	lost          bool
	failedQueries int
}

type queryResult struct {
	position int64
	found    bool
}

func openConn(uri string, config *tls.Config, timeout time.Duration) (*conn, error) {
	options := client.NewEnvironmentOptions().SetUri(uri).SetTLSConfig(config).SetRPCTimeout(timeout)
	c := &conn{timeout: timeout}
	err := recoverAsLost(func() (err error) {
		if c.env, err = client.NewEnvironment(options); err == nil {
			// NewEnvironment closes its connection. Any call opens the long-lived one.
			_, err = c.env.StreamExists("ackq")
		}
		return err
	})
	if err != nil {
		c.close()
		return nil, explainOpen(err)
	}
	// A call that finds the connection down would redial forever, even after Close, and no
	// setting prevents that. With no address to dial it panics instead, with its lock
	// released, and recoverAsLost returns errLost.
	options.ConnectionParameters = nil
	return c, nil
}

func explainOpen(err error) error {
	switch {
	case errors.Is(err, client.AuthenticationFailure), errors.Is(err, client.AuthenticationFailureLoopbackError):
		return fmt.Errorf("%w: check the user and the password; a token expires, and needs Dialer.DialWithCredentials", err)
	case errors.Is(err, client.VirtualHostAccessFailure):
		return fmt.Errorf("%w: check that the vhost exists and that the user has permissions in it", err)
	}
	return topology.Unavailable(fmt.Errorf("%w; check that the node is up, with the rabbitmq_stream plugin on this port", err))
}

// recoverAsLost runs a call of the client. See openConn for why it may panic.
func recoverAsLost(call func() error) (err error) {
	defer func() {
		if recover() != nil {
			err = errLost
		}
	}()
	return call()
}

func (c *conn) close() {
	if c.env != nil {
		_ = c.env.Close() // it never fails
	}
}

func (c *conn) query(group, stream string) (queryResult, error) {
	var position int64
	err := recoverAsLost(func() (err error) {
		// The client also returns 0 for an answer that was cut short.
		if position, err = c.env.QueryOffset(group, stream); err == nil && position == 0 {
			position, err = c.env.QueryOffset(group, stream)
		}
		return err
	})
	if err == nil {
		return queryResult{position, true}, nil
	}
	c.failedQueries++
	switch {
	case errors.Is(err, client.OffsetNotFoundError):
		return queryResult{}, nil
	case errors.Is(err, client.StreamDoesNotExist):
		return queryResult{}, fmt.Errorf("stream %q does not exist: declare it first, and check the URL's vhost", stream)
	case errors.Is(err, client.CodeAccessRefused):
		c.lost = true // its token may have expired, which only a new connection can show
		return queryResult{}, fmt.Errorf("access to stream %q was refused: give the user read and write permission on it", stream)
	case !errors.Is(err, client.StreamNotAvailable):
		c.lost = true
	}
	return queryResult{}, topology.Unavailable(fmt.Errorf("stream %q: %w", stream, err))
}

// checkBeforeStore queries, so that a position is not sent on a connection that is already stalled. It
// could then arrive after a later one. A member of a group may lower a position only while it has the partition.
func (c *conn) checkBeforeStore(ctx context.Context, fence hook.Fence, group, stream string, position int64) error {
	old, err := c.query(group, stream)
	if err == nil && fence != nil && old.found && position < old.position {
		err = fence.Confirm(ctx)
	}
	return cmp.Or(err, ctx.Err())
}

func (c *conn) store(ctx context.Context, fence hook.Fence, group, stream string, position int64) error {
	began := time.Now()
	err := c.checkBeforeStore(ctx, fence, group, stream, position)
	if err == nil && fence != nil && time.Since(began) > slowCheck {
		err = c.checkBeforeStore(ctx, fence, group, stream, position)
	}
	if err != nil {
		return err
	}
	if err := recoverAsLost(func() error { return c.env.StoreOffset(group, stream, position) }); err != nil {
		c.lost = true
		return fmt.Errorf("stream %q: %w", stream, err)
	}
	deadline := time.Now().Add(c.timeout)
	for pause := time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		if got, err := c.query(group, stream); err != nil || got == (queryResult{position, true}) {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("position %d did not show in stream %q within %v: check that the user may write to the stream, and that nothing else saves for this group",
				position, stream, c.timeout)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
