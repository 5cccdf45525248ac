package console

import (
	"bytes"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/internal/ops/letters"
	"github.com/ackq/ackq/internal/ops/outbox"
	"github.com/ackq/ackq/transact"
)

// An undeliverableRow is what the pages show of a message, after Redact.
type undeliverableRow struct {
	Seq                       int64
	ID, Type, Preview, Error  string
	Exchange, RoutingKey, Key string
	Attempts                  int
	EnqueuedAt                time.Time
}

func (c *Console) outboxPage(r *request) (err error) {
	var v struct {
		transact.Backlog
		List listPage[undeliverableRow]
	}
	ctx, cancel := r.timeout()
	defer cancel()
	if v.Backlog, err = c.outbox.Backlog(ctx); err != nil {
		return err
	} else if v.List, err = pageOf(r, c.outbox.Undeliverable(ctx, nil), c.undeliverableRow); err != nil {
		return err
	}
	return c.render(r, page{Template: "outbox", Title: "Outbox", Section: "outbox", Data: v})
}

func (c *Console) undeliverableRow(m *transact.Undeliverable) (undeliverableRow, error) {
	l, err := c.redactedWithKey(m, m.RoutingKey)
	if err != nil {
		return undeliverableRow{}, err
	}
	row := undeliverableRow{
		Seq: m.Seq, ID: l.ID, Type: l.Type, Preview: preview(&l.Message), Exchange: l.Exchange, RoutingKey: l.RoutingKey,
		Attempts: m.Attempts, EnqueuedAt: m.EnqueuedAt,
		Error: strings.ReplaceAll(l.Error, strconv.Quote(m.RoutingKey), strconv.Quote(l.RoutingKey)), // the relay's errors quote it
	}
	if m.Key != "" {
		// A Letter has only one key, so Redact gets the ordering key in a second copy.
		if l, err = c.redactedWithKey(m, m.Key); err != nil {
			return undeliverableRow{}, err
		}
		row.Key = l.RoutingKey
	}
	return row, nil
}

// redactedWithKey returns m as Redact leaves it, given key as the RoutingKey.
func (c *Console) redactedWithKey(m *transact.Undeliverable, key string) (*dlx.Letter, error) {
	l := outbox.Letter(m)
	if l.RoutingKey = key; c.cfg.Redact != nil {
		l.Body, l.Headers = bytes.Clone(m.Body), map[string]any{}
		maps.Copy(l.Headers, m.Headers)
	}
	return letters.Redacted(l, c.cfg.Redact)
}
