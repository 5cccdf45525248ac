// Package work has the campaign's messages, handlers and reports. It uses only what the last release
// exported, because the released worker is built from it too.
package work

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A Lane is a numbered series of messages that all take the same way.
type Lane string

// The lanes. Each is also the name of its queue or stream, except the last two, which arrive in Later.
const (
	Plain     Lane = "plain"
	Batch     Lane = "batch"
	Keyed     Lane = "keyed"
	Orders    Lane = "orders"    // a partitioned queue
	Events    Lane = "events"    // a super stream
	Payments  Lane = "payments"  // handled in a transaction, which sends a receipt through the outbox
	Receipts  Lane = "receipts"  // handled in a transaction too
	Scheduled Lane = "scheduled" // delayed by the broker
	Reminders Lane = "reminders" // delayed by the outbox
)

// Lanes lists them all.
var Lanes = []Lane{Plain, Batch, Keyed, Orders, Events, Payments, Receipts, Scheduled, Reminders}

// The names and sizes of what is declared.
const (
	Later           = "later"
	Group           = "campaign"
	OrderPartitions = 6
	EventPartitions = 3
)

// A Message is known by its lane and its number, which say what becomes of it.
type Message struct {
	Lane   Lane `json:"l"`
	Number int  `json:"n"`
}

// String returns the message's ID.
func (m Message) String() string { return string(m.Lane) + "-" + strconv.Itoa(m.Number) }

// Parse undoes [Message.String].
func Parse(id string) (Message, error) {
	lane, digits, _ := strings.Cut(id, "-")
	n, err := strconv.Atoi(digits)
	if err != nil {
		return Message{}, fmt.Errorf("%q is not the ID of a campaign's message", id)
	}
	return Message{Lane(lane), n}, nil
}

// Keys is how many keys an ordered lane has.
const Keys = 200

// Burst is how many messages in a row have one key, so that some wait behind each retry. It is 0 if the lane has no order.
func (l Lane) Burst() int {
	switch l {
	case Keyed, Orders, Events:
		return 3
	case Receipts:
		return 1
	}
	return 0
}

// Key returns the key of a message in an ordered lane.
func (m Message) Key() string { return "key-" + strconv.Itoa(m.KeyNumber()) }

// KeyNumber returns which of the Keys that is.
func (m Message) KeyNumber() int { return m.Number / m.Lane.Burst() % Keys }

// Previous returns the message that must be finished before m starts, if there is one.
func (m Message) Previous() (Message, bool) {
	burst := m.Lane.Burst()
	if burst == 0 {
		return Message{}, false
	}
	if m.Number%burst == 0 {
		m.Number -= (Keys - 1) * burst
	}
	m.Number--
	return m, m.Number >= 0
}

// Transactional reports whether the lane's messages have an effect in the database.
func (l Lane) Transactional() bool { return l == Payments || l == Receipts }

// PoisonLanes are those that have Poison messages.
var PoisonLanes = []Lane{Plain, Batch, Keyed, Orders}

// Poison reports whether m fails until the operator has seen its dead letter.
func (m Message) Poison() bool {
	return m.Number%199 == 100 && slices.Contains(PoisonLanes, m.Lane)
}

// Flaky reports whether m fails twice, and then succeeds.
func (m Message) Flaky() bool {
	if m.Lane == Events {
		return m.Number%19997 == 10
	}
	return m.Number%37 == 10
}

// Source returns the name by which the console knows the lane's queue or stream.
func (l Lane) Source() string {
	switch l {
	case Scheduled, Reminders:
		return Later
	case Events:
		return string(l) + "@" + Group
	}
	return string(l)
}
