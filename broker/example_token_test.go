package broker_test

import (
	"context"
	"fmt"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
)

// An OAuth token is the password. ackq reads its expiry, asks for the next one in
// time, and hands that to the broker without a reconnect.
func ExampleDialer_token() {
	b := ackqtest.NewBroker()
	defer b.Close()

	dialer := broker.Dialer{Credentials: func(ctx context.Context) (user, password string, err error) {
		token, err := readSecret(ctx) // such as the AccessToken from an oauth2.TokenSource
		return "guest", token, err    // RabbitMQ takes the user from the token
	}}
	conn, err := dialer.Dial(context.Background(), b.URL)
	check(err)
	defer conn.Close()

	// RenewalErr is set while the function fails, well before the token expires.
	status := conn.Status()
	fmt.Println(status.Connected, status.RenewalErr)
	// Output: true <nil>
}
