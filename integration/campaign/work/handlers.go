package work

import (
	"context"
	"errors"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/ackq/ackq/envelope"
)

// handlerTime is there so that a fault comes while messages are being handled.
const handlerTime = 5 * time.Millisecond

var errAsPlanned = errors.New("as planned")

// Handle is the handler of the lanes that have no effect in the database.
func (s Settings) Handle(ctx context.Context, e *envelope.Envelope) error {
	return s.HandleBatch(ctx, []*envelope.Envelope{e})
}

// HandleBatch is Handle for a batch.
func (s Settings) HandleBatch(_ context.Context, batch []*envelope.Envelope) (err error) {
	var report Report
	failed := make([]bool, len(batch))
	for i, e := range batch {
		if e.ID != "" { // or it is a probe
			run := s.begin(e)
			report.Runs, failed[i] = append(report.Runs, run), run.Failed
		}
	}
	time.Sleep(handlerTime)
	end := Now()
	for i := range report.Runs {
		report.Runs[i].End = end
	}
	report.Send()
	for i, e := range batch {
		err = errors.Join(err, giveVerdict(e, failed[i]))
	}
	return err
}

func (s Settings) begin(e *envelope.Envelope) Run {
	m, err := Parse(e.ID)
	if err != nil || len(e.Body) != bodySize || m.Lane == Orders && e.RoutingKey != m.Key() {
		log.Fatalf("the message %q has changed: its key is %q, and its body has %d bytes", e.ID, e.RoutingKey, len(e.Body))
	}
	run := Run{Message: m, Attempt: e.Attempt, Start: Now(), Failed: m.Flaky() && e.Attempt < 3 || m.Poison() && !s.isMended(m)}
	run.Sent, run.Due = timesOf(e.Body)
	return run
}

func giveVerdict(e *envelope.Envelope, failed bool) error {
	if failed {
		return e.Retry(errAsPlanned)
	}
	return e.Ack()
}

// Mend lets a poison message succeed from now on, in every process.
func (s Settings) Mend(m Message) error {
	return os.WriteFile(filepath.Join(s.Mended, m.String()), nil, 0o644)
}

func (s Settings) isMended(m Message) bool {
	_, err := os.Stat(filepath.Join(s.Mended, m.String()))
	return err == nil
}
