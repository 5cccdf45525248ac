package console

import (
	"context"
	"net/http"

	"github.com/ackq/ackq/internal/ops/outbox"
)

func tickedSeqs(r *request) (outbox.Seqs, error) {
	texts, err := ticked(r, "seq")
	if err != nil {
		return nil, err
	}
	seqs, err := outbox.ParseSeqs(texts)
	if err != nil {
		return nil, badRequest("Go back, and tick the messages again: %.200v.", err)
	}
	return seqs, nil
}

// discardPage offers only those of the ticked messages that are still undeliverable.
func (c *Console) discardPage(r *request) error {
	seqs, err := tickedSeqs(r)
	if err != nil {
		return err
	}
	ctx, cancel := r.timeout()
	defer cancel()
	found, err := pageOf(r, c.outbox.Undeliverable(ctx, seqs), c.undeliverableRow)
	if err != nil {
		return err
	} else if len(found.Rows) == 0 {
		return &problem{http.StatusConflict, "These messages are no longer there", "Nothing was changed. A relay has sent them, or someone has discarded them."}
	}
	return c.render(r, page{Template: "discard", Title: "Confirm", Section: "outbox", Data: found.Rows})
}

func (c *Console) discard(r *request) error {
	return c.changeOutbox(r, "Discard", "Discarded", c.outbox.Discard)
}

func (c *Console) retryUndeliverable(r *request) error {
	return c.changeOutbox(r, "Retry", "Ended the wait of", c.outbox.Retry)
}

func (c *Console) changeOutbox(r *request, verb, done string, apply func(context.Context, outbox.Seqs) (outbox.Result, error)) error {
	seqs, err := tickedSeqs(r)
	if err != nil {
		return err
	}
	const noun = "undeliverable message"
	j := &job{
		title: verb + " " + plural(len(seqs), noun), detail: "seq " + seqs.String(), total: len(seqs), exact: true,
		result: func(n int) string { return done + " " + plural(n, noun) },
	}
	err = c.jobs.run(r, j, func(ctx context.Context) (int, error) {
		result, err := apply(ctx, seqs)
		return result.Count, err
	})
	if err != nil {
		return err
	}
	return r.redirect(link("outbox", nil, "done", j.id))
}
