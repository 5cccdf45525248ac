package link

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Up to 4.2.5, RabbitMQ keeps a connection whose token has expired. It closes each
// channel that uses the token, with the code for a missing permission. Later versions
// close the connection. A frameFilter closes it on the older versions too. So callers
// retry on a new Session, and do not report a missing permission.

const (
	frameMethod = 1

	// The class and method of these, as on the wire.
	channelClose    = "\x00\x14\x00\x28"
	connectionClose = "\x00\x0a\x00\x32"
	updateSecret    = "\x00\x0a\x00\x46"
	methodHead      = 4

	maxCloseSize = frameHead + methodHead + 2 + 256 + methodHead + 1
)

var (
	errTokenExpired = errors.New("the broker says that the token has expired")
	errTokenRefused = errors.New("the broker refused the renewed token on this connection, as it does one for another user")
)

// checkTokenError returns an error if the method frame that comes next, of that size, is
// about the connection's token and must end it.
func (f *frameFilter) checkTokenError(size int64) error {
	if size > maxCloseSize || size < frameHead+2*methodHead+4 {
		return nil
	}
	frame, err := f.in.Peek(int(size))
	if err != nil {
		return err
	}
	method, args := frame[frameHead:frameHead+methodHead], frame[frameHead+methodHead:size-1]
	if string(method) != channelClose && string(method) != connectionClose {
		return nil
	}
	code, text := binary.BigEndian.Uint16(args), string(args[3:len(args)-methodHead])
	switch {
	case string(method) == connectionClose && code == amqp.NotAllowed && bytes.HasSuffix(args, []byte(updateSecret)):
		return fmt.Errorf("%w: %q", errTokenRefused, text)
	case string(method) == channelClose && code == amqp.AccessRefused && saysExpired(text, f.pastExpiry()):
		return errTokenExpired
	}
	return nil
}

func (f *frameFilter) pastExpiry() bool {
	at := f.expires.Load()
	return at != nil && !at.IsZero() && !time.Now().Before(*at)
}

// saysExpired reports whether a refusal is for an expired token. With long names the
// reason is cut from the reply, and then the expiry time decides.
func saysExpired(text string, pastExpiry bool) bool {
	_, backend, failed := strings.Cut(text, "', backend ")
	if !strings.HasSuffix(text, "...") {
		return failed && strings.Contains(backend, "has expired")
	}
	return pastExpiry || strings.HasPrefix(backend, "rabbit_auth_backend_oauth2")
}
