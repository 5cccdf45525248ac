// Package console is a web console for queues, workers and dead letters. It needs only the broker.
//
// A [Console] is an [http.Handler] that works under any path that ends in a slash. It has no login of
// its own, and it shows the contents of messages, so put it behind yours. It is read-only until
// [Config.Allow] is set.
package console

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/check"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/ops/outbox"
	"github.com/ackq/ackq/internal/ops/queues"
	"github.com/ackq/ackq/transact"
)

// Config holds a Console's options. It needs Queues, Service or Management. The Console
// shows and changes only the queues that those name.
type Config struct {
	// Queues names queues, partitioned queues, and the groups of streams as "STREAM@GROUP".
	Queues []string

	// Service adds the queues of a running service, and shows its consumers among the workers.
	Service Service

	// Management gives access to RabbitMQ's management API, and adds what package check finds.
	// With no Queues and no Service, the Console shows every queue of the vhost.
	Management *check.Config

	// DeadLetterQueues names the dead-letter queue of each queue for which it is not NAME.dlq.
	DeadLetterQueues map[string]string

	// Outbox adds pages for its backlog, and for its undeliverable and scheduled messages. Nil means none.
	// With package pgxstore, make a second Store for it: pass stdlib.OpenDBFromPool(pool), of pgx, to [transact.New].
	Outbox *transact.Store

	// Allow reports whether a request may change anything, and names the operator for the log. It is
	// also called for each page, which offers changes only if it may. Nil means read-only.
	Allow func(*http.Request) (operator string, ok bool)

	// Redact hides secrets, by changing the Body, Headers or Error of a copy of each message. Only that copy is
	// shown, searched, downloaded or exported. A replay still sends the real message. The Body is
	// unpacked and converted first, as by its DecodedBody; if that fails, all of it is hidden. Redact is
	// called from several goroutines.
	Redact func(*dlx.Letter)

	// Logger gets a record of each change. Nil means [slog.Default].
	Logger *slog.Logger
}

// A Service is the consumers of this process. A *service.Service is one.
type Service interface {
	// Queues returns the queues to show, named as in [Config.Queues].
	Queues() []string

	// Statuses returns the status of each consumer and stream reader.
	Statuses() []health.Status
}

// A Console serves the pages. It is safe for concurrent use.
type Console struct {
	cfg      Config
	conn     *broker.Conn
	pages    *pages
	handler  http.Handler
	monitor  *queues.Monitor
	outbox   *outbox.Outbox // nil without Config.Outbox
	readings *readings
	jobs     *jobs
	tasks    *tasks
	lookedAt atomic.Int64 // Unix time; see freshView
}

// New returns a Console, which from then on counts the queues every few seconds, for its charts.
// Call [Console.Close] before closing conn.
func New(conn *broker.Conn, cfg Config) (*Console, error) {
	switch {
	case conn == nil:
		return nil, errors.New("console: conn is nil; get one from broker.Dial")
	case len(cfg.Queues) == 0 && cfg.Service == nil && cfg.Management == nil:
		return nil, errors.New("console: there is nothing to show; set Config.Queues, Config.Service or Config.Management")
	case slices.Contains(cfg.Queues, ""):
		return nil, errors.New("console: a name in Config.Queues is empty")
	}
	pages, err := loadPages()
	if err != nil {
		return nil, fmt.Errorf("console: %w", err)
	}
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	watch := queues.Config{Names: slices.Clone(cfg.Queues), DeadLetterQueues: cfg.DeadLetterQueues, Management: cfg.Management, Log: cfg.Logger}
	if cfg.Service != nil {
		watch.More, watch.Local = cfg.Service.Queues, cfg.Service.Statuses
	}
	c := &Console{cfg: cfg, conn: conn, pages: pages, monitor: queues.NewMonitor(conn, watch), tasks: newTasks()}
	c.readings = &readings{conn: conn, redact: cfg.Redact, tasks: c.tasks}
	if cfg.Outbox != nil {
		c.outbox = outbox.New(cfg.Outbox, brokerTimeout)
	}
	c.jobs = &jobs{log: cfg.Logger, tasks: c.tasks}
	c.handler = c.routes()
	c.tasks.start(func() { c.monitor.Run(c.tasks.stopping) })
	c.tasks.start(c.readings.expire)
	return c, nil
}

// ServeHTTP implements [http.Handler].
func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request) { c.handler.ServeHTTP(w, r) }

// Close stops what is running, and frees the temporary files. No letter is lost. If dead letters are being
// read, it waits up to 3 minutes to put them back in order; closing the Conn ends that wait.
// It leaves the Conn open, and is safe to call again.
func (c *Console) Close() { c.tasks.close(c.conn, c.cfg.Logger) }
