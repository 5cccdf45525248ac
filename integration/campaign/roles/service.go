package roles

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/campaign/work"
	"github.com/ackq/ackq/offset/brokerstore"
	"github.com/ackq/ackq/service"
	"github.com/ackq/ackq/stream/native"
	"github.com/ackq/ackq/transact"
	"github.com/ackq/ackq/transact/pgxstore"
)

const (
	poolSize    = 16 // fewer than the queues' own limits add up to
	statusEvery = 250 * time.Millisecond
)

// runService is one replica of a service that handles every lane, on one pool of workers.
func (p *process) runService(ctx context.Context) error {
	transport, err := work.KeepTrying(ctx, func() (*native.Transport, error) { return p.dialStreams(ctx) })
	if err != nil {
		return err
	}
	defer func() { _ = transport.Close() }()
	positions, err := work.KeepTrying(ctx, func() (*brokerstore.Store, error) { return brokerstore.Dial(ctx, p.StreamURLs...) })
	if err != nil {
		return err
	}
	defer func() { _ = positions.Close() }()
	db, err := pgxpool.New(ctx, p.Database+"&pool_max_conns=8")
	if err != nil {
		return err
	}
	store, err := work.KeepTrying(ctx, func() (*pgxstore.Store, error) { return pgxstore.New(ctx, db, transact.Config{}) })
	if err != nil {
		return err
	}
	svc, err := service.New(ctx, service.Config{
		URLs: p.URLs, Dialer: p.dialer(), Workers: poolSize, Drain: work.Drain, RemoteControl: true, NoSignals: true, Environ: []string{},
	})
	if err != nil {
		return err
	}

	orders := work.Queue(string(work.Orders))
	orders.Partitions = work.OrderPartitions
	for _, cfg := range []consumer.Config{work.Queue(string(work.Plain)), work.Queue(string(work.Keyed)), work.Queue(work.Later), orders} {
		svc.Handle(cfg, p.Handle)
	}
	svc.HandleBatch(work.Queue(string(work.Batch)), p.HandleBatch)
	svc.Handle(work.Queue(string(work.Payments)), p.inTransaction(store))
	svc.Handle(work.Queue(string(work.Receipts)), p.inTransaction(store))
	events := work.Stream(positions)
	events.Transport = transport
	svc.HandleStreamBatch(events, p.HandleBatch)
	svc.Go("relay", func(ctx context.Context) error { return store.Relay(ctx, svc.Conn(), transact.RelayConfig{}) })
	go reportStatuses(svc)
	return svc.Run(ctx)
}

func (p *process) dialStreams(ctx context.Context) (*native.Transport, error) {
	return native.Dialer{NetDial: p.dial}.Dial(ctx, p.StreamURLs...)
}

func (p *process) inTransaction(store *pgxstore.Store) envelope.Handler {
	return store.Wrap(transact.Inbox{}, func(ctx context.Context, tx pgx.Tx, e *envelope.Envelope) error {
		return p.HandleInTx(work.Tx{
			QueryInt: func(query string, args ...any) (n int, err error) {
				err = tx.QueryRow(ctx, query, args...).Scan(&n)
				return n, err
			},
			Enqueue: func(out transact.Outgoing) error { return store.Enqueue(ctx, tx, out) },
			Schedule: func(out transact.Outgoing, due time.Time) error {
				out.NotBefore = due
				return store.Enqueue(ctx, tx, out)
			},
		}, e)
	})
}

func reportStatuses(svc *service.Service) {
	for range time.Tick(statusEvery) {
		var report work.Report
		for _, s := range svc.Statuses() {
			status := work.Status{Name: s.Name, State: s.State.String(), WaitingFor: s.WaitingFor, Reason: s.Reason}
			if s.Err != nil {
				status.Err = s.Err.Error()
			}
			if s.LastKept != nil {
				status.Kept = s.LastKept.Error()
			}
			if s.Group != nil {
				for _, part := range s.Group.Partitions {
					if part.Owner == "" {
						status.Unowned = append(status.Unowned, part.Number)
					}
				}
			}
			report.Statuses = append(report.Statuses, status)
		}
		report.Send()
	}
}
