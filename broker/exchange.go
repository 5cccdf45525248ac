package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// An ExchangeType says how an exchange routes. Besides the constants, it can be
// a plugin's type, whose name starts with "x-".
type ExchangeType string

// RabbitMQ's own exchange types.
const (
	Direct  ExchangeType = "direct"  // to bindings whose key equals the message's
	Fanout  ExchangeType = "fanout"  // to every binding
	Topic   ExchangeType = "topic"   // by dotted patterns: * is one word, # any number
	Headers ExchangeType = "headers" // by the binding's Args
)

// ExchangeOptions describes an exchange, which is always durable.
type ExchangeOptions struct {
	// Type is Direct by default.
	Type ExchangeType

	// Bindings route messages from other exchanges, which must exist, to this one.
	Bindings []Binding

	// AutoDelete makes the broker delete the exchange when its last binding goes.
	AutoDelete bool

	// Internal refuses publishers: only other exchanges can route to it.
	Internal bool

	// Args holds exchange arguments, such as "alternate-exchange".
	Args map[string]any
}

// A Binding routes messages from an exchange to the queue or exchange whose
// options list it.
type Binding struct {
	// Exchange is where the messages come from.
	Exchange string

	// Key is the routing key, or on a topic exchange the pattern, to match.
	Key string

	// Args holds what a headers exchange matches, and "x-match". The broker
	// ignores other names that start with "x-", unless "x-match" is "all-with-x"
	// or "any-with-x"; ackq logs a warning about such a binding.
	Args map[string]any
}

// DeclareExchange makes sure that an exchange and its bindings exist, now and
// after every reconnect, until [Conn.DeleteExchange] or [Conn.ForgetExchange].
// It is an error if it exists with other options. A second call for the same name
// adds its bindings to those of the first.
func (c *Conn) DeclareExchange(ctx context.Context, name string, opts ExchangeOptions) error {
	x, err := newExchange(name, opts)
	if err == nil {
		err = handle.Link(c).Create(ctx, handle.Declarer(c).ExchangeDeclaration(x), func(s *link.Session) error {
			return handle.Declarer(c).CreateExchange(s, &x)
		})
	}
	if err != nil {
		return fmt.Errorf("broker: %w", err)
	}
	return nil
}

func newExchange(name string, o ExchangeOptions) (topology.Exchange, error) {
	kind := cmp.Or(o.Type, Direct)
	x := topology.Exchange{Name: name, Kind: string(kind), AutoDelete: o.AutoDelete, Internal: o.Internal}
	switch {
	case name == "":
		return x, errors.New("the exchange needs a name; the default exchange always exists")
	case kind != Direct && kind != Fanout && kind != Topic && kind != Headers && !strings.HasPrefix(x.Kind, "x-"):
		return x, fmt.Errorf("unknown exchange Type %q; use broker.Direct, Fanout, Topic or Headers", kind)
	}
	var argsErr, bindingsErr error
	x.Args, argsErr = topology.Args("Args", o.Args)
	x.Bindings, bindingsErr = topology.NewBindings(o.Bindings)
	return x, errors.Join(topology.CheckExchangeName("the exchange's name", name), field.CheckText("Type", x.Kind), argsErr, bindingsErr)
}
