package topology

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/field"
)

// maxArgs is the smallest frame that a broker may negotiate, minus the rest of a method.
const maxArgs = 3072

// Options is broker.QueueOptions, which has the documentation. Go converts between the
// two, and the compiler checks that they match.
type Options[T ~string, B binding] struct {
	Type                 T
	Bindings             []B
	SingleActiveConsumer bool
	MaxPriority          uint8
	MaxLength            int64
	MaxBytes             int64
	DropOldest           bool
	MessageTTL           time.Duration
	AckTimeout           time.Duration
	Exclusive            bool
	AutoDelete           bool
	DeadLetterExchange   string
	DeadLetterKey        string
	NoDeadLetter         bool
	Args                 map[string]any
}

// binding is the shape of broker.Binding.
type binding interface{ ~bindingFields }

type bindingFields = struct {
	Exchange string
	Key      string
	Args     map[string]any
}

// NewQueue checks a user's options and returns the queue that they describe.
func NewQueue[T ~string, B binding](name string, o Options[T, B]) (Queue, error) {
	if err := errors.Join(CheckQueueName(name), o.check()); err != nil {
		return Queue{}, err
	}
	temporary := o.Exclusive || o.AutoDelete
	q := Queue{
		// RabbitMQ is phasing out transient queues that are not exclusive.
		Name: name, Durable: !o.Exclusive, Exclusive: o.Exclusive, AutoDelete: o.AutoDelete,
		HasDeadLetterQueue: !temporary && !o.NoDeadLetter && o.DeadLetterExchange == "",
	}
	if temporary || o.Type == Classic {
		q.Args = amqp.Table{ArgType: Classic}
	} else {
		q.Args = QuorumArgs(!o.NoDeadLetter && !o.DropOldest)
	}
	if q.HasDeadLetterQueue {
		q.Args[ArgDeadExchange] = DeadExchange(name)
	}
	if o.MaxLength > 0 || o.MaxBytes > 0 {
		q.Args[ArgOverflow] = RejectPublish
	}

	require := func(set bool, arg string, value any) {
		if set {
			q.Args[arg] = value
			q.Required = append(q.Required, arg)
		}
	}
	require(o.Type != "", ArgType, string(o.Type))
	require(o.SingleActiveConsumer, ArgSingleActive, true)
	require(o.MaxPriority > 0, ArgMaxPriority, int64(o.MaxPriority))
	require(o.MaxLength > 0, ArgMaxLength, o.MaxLength)
	require(o.MaxBytes > 0, ArgMaxBytes, o.MaxBytes)
	require(o.DropOldest, ArgOverflow, DropHead)
	require(o.MessageTTL > 0, ArgTTL, Millis(o.MessageTTL))
	require(o.AckTimeout > 0, ArgAckTimeout, Millis(o.AckTimeout))
	require(o.DeadLetterExchange != "", ArgDeadExchange, o.DeadLetterExchange)
	require(o.DeadLetterKey != "", ArgDeadKey, o.DeadLetterKey)
	if o.AutoDelete {
		q.Required = append(q.Required, FlagAutoDelete)
	}

	args, err := Args("Args", o.Args)
	if err != nil {
		return Queue{}, err
	}
	for _, arg := range slices.Sorted(maps.Keys(args)) {
		if option, ok := optionFor[arg]; ok {
			return Queue{}, fmt.Errorf("Args[%q] has an option of its own; set %s instead", arg, option) //nolint:staticcheck // the name of a field
		}
		require(true, arg, args[arg])
	}
	q.Bindings, err = NewBindings(o.Bindings)
	return q, err
}

// optionFor lists the arguments that change what ackq itself does.
var optionFor = map[string]string{
	ArgType:         "Type",
	ArgSingleActive: "SingleActiveConsumer",
	ArgAckTimeout:   "AckTimeout",
	ArgDeadExchange: "DeadLetterExchange",
	ArgDeadKey:      "DeadLetterKey",
}

func (o *Options[T, B]) check() error {
	temporary := o.Exclusive || o.AutoDelete
	switch {
	case o.Type != "" && o.Type != Quorum && o.Type != Classic:
		return fmt.Errorf("unknown Type %q; use broker.Quorum or broker.Classic", string(o.Type))
	case temporary && o.Type == Quorum:
		return errors.New("a quorum queue cannot be Exclusive or AutoDelete; leave Type unset")
	case o.MaxPriority > 0 && !temporary && o.Type != Classic:
		return errors.New("MaxPriority needs a classic queue, which is not replicated; set Type to broker.Classic, " +
			"or remove MaxPriority: from RabbitMQ 4.0 a quorum queue honours Message.Priority with no option")
	case o.MaxLength < 0 || o.MaxBytes < 0:
		return errors.New("MaxLength and MaxBytes cannot be negative; 0 means no limit")
	case o.MessageTTL < 0 || o.AckTimeout < 0:
		return errors.New("MessageTTL and AckTimeout cannot be negative; 0 means the default")
	case o.DropOldest && o.MaxLength == 0 && o.MaxBytes == 0:
		return errors.New("DropOldest needs a limit; set MaxLength or MaxBytes")
	case o.NoDeadLetter && o.DeadLetterExchange != "":
		return errors.New("NoDeadLetter and DeadLetterExchange contradict each other; set one")
	case o.DeadLetterKey != "" && o.DeadLetterExchange == "":
		return errors.New("DeadLetterKey needs an exchange to route on; set DeadLetterExchange")
	}
	return errors.Join(
		CheckExchangeName("DeadLetterExchange", o.DeadLetterExchange),
		field.CheckText("DeadLetterKey", o.DeadLetterKey))
}

// CheckQueueName reports a name that cannot be a queue's, with its derived queues.
func CheckQueueName(name string) error {
	switch {
	case name == "":
		return errors.New("the queue needs a name")
	case len(name) > MaxQueueName:
		return fmt.Errorf("the queue's name is %d bytes long; the limit is %d, which leaves room for its delay queues' names", len(name), MaxQueueName)
	}
	return CheckExchangeName("the queue's name", name) // the same rules, and Q.dlx is named after it
}

// CheckExchangeName reports a name that cannot be an exchange's.
func CheckExchangeName(what, name string) error {
	if len(name) <= field.MaxName && strings.ContainsAny(name, "\r\n") {
		return fmt.Errorf("%s %q has a line break, which the broker would strip; remove it", what, name)
	}
	return field.CheckText(what, name)
}

// Args converts a user's arguments.
func Args(what string, m map[string]any) (amqp.Table, error) {
	return field.Encode(what, m, maxArgs)
}

// NewBindings checks and converts a user's bindings.
func NewBindings[B binding](in []B) ([]Binding, error) {
	var out []Binding
	for i := range in {
		b, what := bindingFields(in[i]), fmt.Sprintf("Bindings[%d]", i)
		if b.Exchange == "" {
			return nil, fmt.Errorf("%s.Exchange is empty; the default exchange reaches every queue by its name, and takes no bindings", what)
		}
		args, err := Args(what+".Args", b.Args)
		if err := errors.Join(err, CheckExchangeName(what+".Exchange", b.Exchange), field.CheckText(what+".Key", b.Key)); err != nil {
			return nil, err
		}
		out = append(out, Binding{Exchange: b.Exchange, Key: b.Key, Args: args})
	}
	return out, nil
}
