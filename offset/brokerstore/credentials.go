package brokerstore

import (
	"context"
	"errors"
)

// DialWithCredentials is [Dialer.Dial] for a password that changes, such as an OAuth
// token. credentials replaces the user and password of the URLs, and is called for
// each connection: pass the function that broker.Dialer.Credentials has. When the
// broker closes a connection whose token has expired, the Store connects again and
// repeats the call.
//
// credentials must return when its context ends, and keep secrets out of its errors.
func (d Dialer) DialWithCredentials(
	ctx context.Context, credentials func(ctx context.Context) (user, password string, err error), urls ...string,
) (*Store, error) {
	if credentials == nil {
		return nil, errors.New("brokerstore: credentials is nil: pass a function, or use Dial")
	}
	return d.dial(ctx, credentials, urls)
}
