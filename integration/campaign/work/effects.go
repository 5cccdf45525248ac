package work

import (
	"log"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/transact"
)

// Schema has the tables of the transactional lanes. No constraint keeps a message from having two effects.
const Schema = `
CREATE TABLE accounts (id int PRIMARY KEY, payments int NOT NULL DEFAULT 0);
CREATE TABLE effects (
	id bigserial PRIMARY KEY,
	message text NOT NULL,
	sent boolean NOT NULL, -- true if it was put in the outbox, and false if it was handled
	at timestamptz NOT NULL DEFAULT clock_timestamp()
)`

const (
	addPayment = `INSERT INTO accounts VALUES ($1, 1) ON CONFLICT (id) DO UPDATE SET payments = accounts.payments + 1 RETURNING payments`
	addEffect  = `INSERT INTO effects (message, sent) VALUES ($1, $2) RETURNING id`

	reminderEvery = 5
	reminderDelay = 2 * time.Second
)

// A Tx is a handler's transaction, with either driver.
type Tx struct {
	QueryInt func(query string, args ...any) (int, error)
	Enqueue  func(transact.Outgoing) error
	Schedule func(transact.Outgoing, time.Time) error // nil in the released worker
}

// HandleInTx is the handler of the transactional lanes. A flaky message fails after its writes.
func (s Settings) HandleInTx(tx Tx, e *envelope.Envelope) error {
	run := s.begin(e)
	if _, err := tx.QueryInt(addEffect, e.ID, false); err != nil {
		return postpone(e, err)
	}
	if run.Lane == Payments {
		if err := tx.pay(run.Number); err != nil {
			return postpone(e, err)
		}
	}
	time.Sleep(handlerTime)
	run.End = Now()
	Report{Runs: []Run{run}}.Send()
	return giveVerdict(e, run.Failed)
}

// postpone spends no attempt on a lost database, since a flaky message has only one to spare.
func postpone(e *envelope.Envelope, cause error) error {
	log.Printf("%s is postponed: %v", e.ID, cause)
	return e.Postpone(RetryDelay)
}

// pay sends the account's next receipt. The account's row is locked, so receipts enter the outbox in the order of their numbers.
func (tx Tx) pay(number int) error {
	account := number % Keys
	count, err := tx.QueryInt(addPayment, account)
	if err != nil {
		return err
	}
	receipt := Message{Receipts, (count-1)*Keys + account}
	if _, err := tx.QueryInt(addEffect, receipt.String(), true); err != nil {
		return err
	}
	err = tx.Enqueue(transact.Outgoing{Message: receipt.Build(time.Time{}), RoutingKey: string(Receipts), Key: receipt.Key()})
	if err != nil || tx.Schedule == nil || number%reminderEvery != 1 {
		return err
	}
	reminder, due := Message{Reminders, number}, time.Now().Add(reminderDelay)
	if _, err := tx.QueryInt(addEffect, reminder.String(), true); err != nil {
		return err
	}
	return tx.Schedule(transact.Outgoing{Message: reminder.Build(due), RoutingKey: Later}, due)
}
