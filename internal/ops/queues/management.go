package queues

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/ackq/ackq/check"
	"github.com/ackq/ackq/internal/httpapi"
	"github.com/ackq/ackq/internal/topology"
)

const (
	watchedListInterval = 10 * time.Second
	idleListInterval    = time.Minute
	checkInterval       = time.Minute
)

var errNoAPIAnswer = fmt.Errorf("%w: the management API does not answer", check.ErrUnchecked)

// management reads the management API in the background.
type management struct {
	cfg    *check.Config // nil without the API
	names  job[listResult]
	report job[checkResult]
}

type listResult struct {
	listing *listing // after an error, the last one that there was
	err     error
}

type checkResult struct {
	findings []check.Finding
	checked  bool
	err      error
}

// list returns the latest listing, which may be nil. settled is false until the API has answered or failed once.
func (m *management) list(ctx context.Context, goroutines *sync.WaitGroup, r round) (_ *listing, settled bool) {
	if m.cfg == nil {
		return nil, true
	}
	last, _ := m.names.result()
	interval := idleListInterval
	if r.watched {
		interval = watchedListInterval
	}
	if before := last.value.listing; r.fresh || time.Since(last.ended) >= max(interval, restFactor*last.ended.Sub(last.started)) {
		b := newBatch(goroutines, 1)
		m.names.start(ctx, b, func(ctx context.Context) listResult {
			at := time.Now()
			names, err := listNames(ctx, m.cfg)
			if err != nil {
				return listResult{before, err}
			}
			return listResult{listing: newListing(names, at)}
		})
		if r.fresh || last.ended.IsZero() {
			b.wait(ctx, r)
			last, _ = m.names.result()
		}
	}
	return last.value.listing, !last.ended.IsZero()
}

// listNames returns the names in the vhost. As with check.Run, its error wraps [check.ErrUnchecked] unless the mistake is in cfg.
func listNames(ctx context.Context, cfg *check.Config) (httpapi.Names, error) {
	c, err := httpapi.New(httpapi.Config{ManagementURL: cfg.ManagementURL, URL: cfg.URL, User: cfg.User, Token: cfg.Token, HTTPClient: cfg.HTTPClient})
	if err != nil {
		return httpapi.Names{}, fmt.Errorf("check: %w", err)
	}
	names, err := c.List(ctx)
	if err != nil {
		return httpapi.Names{}, fmt.Errorf("check: %w: %w", check.ErrUnchecked, err)
	}
	return names, nil
}

// check starts a check of the queues, if one is due. Only the only reading waits for it.
func (m *management) check(ctx context.Context, b *batch, r round, names []string) {
	last, _ := m.report.result()
	due := last.ended.IsZero() || r.watched && time.Since(last.ended) >= checkInterval
	if m.cfg == nil || !due || r.fresh && !r.only() { // a Refresh would end before the check
		return
	}
	cfg := *m.cfg
	if len(cfg.Queues)+len(cfg.Streams) == 0 {
		cfg.Queues = nil
		for _, name := range names {
			if topology.CheckQueueName(name) == nil { // no worker takes any other
				cfg.Queues = append(cfg.Queues, check.Queue{Name: name})
			}
		}
	}
	if len(cfg.Queues)+len(cfg.Streams) == 0 {
		return
	} else if !r.only() {
		b = newBatch(b.goroutines, 1)
	}
	m.report.start(ctx, b, func(ctx context.Context) checkResult {
		report, err := check.Run(ctx, cfg)
		if err != nil && len(report.Findings) == 0 {
			return checkResult{last.value.findings, last.value.checked, err}
		}
		return checkResult{findings: report.Findings, checked: true}
	})
}

// findings returns those of the last check that worked, and why the API cannot be read now.
func (m *management) findings(r round) (_ []check.Finding, checked bool, err error) {
	names, listing := m.names.result()
	report, checking := m.report.result()
	if listing > maxSilence || r.only() && listing+checking > 0 {
		err = errNoAPIAnswer
	}
	return report.value.findings, report.value.checked, cmp.Or(err, names.value.err, report.value.err)
}
