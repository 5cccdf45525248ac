// Worker is built twice, against the release and against the present code, so it uses only the release's API.
// It prints a JSON line for each run of its handler, and stops when stdin closes.
//
// The first word of a body says what to do: "retry" fails its first attempt, "dead" is dead-lettered, and
// "crash" ends the process. With -mended, the last two succeed.
package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"log"
	"os"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v4"
	"golang.org/x/sync/errgroup"
	_ "modernc.org/sqlite"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/offset"
	"github.com/ackq/ackq/offset/brokerstore"
	"github.com/ackq/ackq/retry"
	"github.com/ackq/ackq/stream"
	"github.com/ackq/ackq/transact"
)

var (
	queue      = flag.String("queue", "", "the queue to consume")
	classic    = flag.Bool("classic", false, "the queue is a classic one")
	streamName = flag.String("stream", "", "the super stream to read, as the group g")
	file       = flag.String("file", "", "keep positions in this file")
	streamURL  = flag.String("stream-url", "", "keep positions in the broker")
	database   = flag.String("db", "", "the SQLite file for positions, or for the inbox and outbox")
	forward    = flag.String("forward", "", "put each message in the outbox, for this queue")
	relay      = flag.Bool("relay", false, "relay the outbox")
	delay      = flag.Duration("delay", time.Second, "the delay of a retry")
	limit      = flag.Int("limit", 0, "stop after this many runs")
	mended     = flag.Bool("mended", false, "nothing is dead-lettered, and nothing crashes")
)

func main() {
	flag.Parse()
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	conn := must(broker.Dial(ctx, os.Getenv("ACKQ_URL")))
	defer conn.Close()

	runs := 0 // one handler runs at a time
	handle := func(_ context.Context, e *envelope.Envelope) error {
		if runs++; runs == *limit {
			stop()
		}
		return decide(e)
	}
	policy := retry.Policy{BackOff: func() backoff.BackOff { return backoff.NewConstantBackOff(*delay) }}

	var tasks errgroup.Group
	var store *transact.Store
	if *database != "" {
		store = openStore(ctx)
	}
	if *relay {
		tasks.Go(func() error { return store.Relay(ctx, conn, transact.RelayConfig{PollInterval: 50 * time.Millisecond}) })
	}
	if *streamName != "" {
		cfg := stream.Config{Stream: *streamName, Options: stream.Options{Partitions: 2}, Group: "g", Retry: policy}
		switch {
		case *file != "":
			f := must(offset.OpenFile(*file))
			defer f.Close()
			cfg.Store = f
		case *streamURL != "":
			s := must(brokerstore.Dial(ctx, *streamURL))
			defer s.Close()
			cfg.Store = s
		default:
			cfg.Store = store.Offsets()
		}
		reader := must(stream.New(ctx, conn, cfg))
		tasks.Go(func() error { return reader.Run(ctx, handle) })
	} else {
		cfg := consumer.Config{Queue: *queue, Retry: policy}
		if *classic {
			cfg.QueueOptions.Type = broker.Classic
		}
		c := must(consumer.New(ctx, conn, cfg))
		tasks.Go(func() error { return c.Run(ctx, withOutbox(store, handle)) })
	}
	os.Stdout.WriteString("{}\n") // all is declared
	check(tasks.Wait())
}

func decide(e *envelope.Envelope) error {
	check(json.NewEncoder(os.Stdout).Encode(map[string]any{
		"ID": e.ID, "Body": string(e.Body), "Attempt": e.Attempt, "RoutingKey": e.RoutingKey,
		"ContentType": e.ContentType, "Headers": e.Headers, "Stream": e.Stream, "At": time.Now(),
	}))
	switch kind, _, _ := strings.Cut(string(e.Body), " "); {
	case kind == "retry" && e.Attempt == 1:
		return e.Retry(errors.New("bank timed out"))
	case kind == "dead" && !*mended:
		return e.DeadLetter(errors.New("card declined"))
	case kind == "crash" && !*mended:
		os.Exit(3)
	}
	return e.Ack()
}

func openStore(ctx context.Context) *transact.Store {
	db := must(sql.Open("sqlite", *database+"?_pragma=busy_timeout(60000)&_pragma=synchronous(off)&_txlock=immediate"))
	db.SetMaxOpenConns(1)
	check(transact.Migrate(ctx, db))
	return must(transact.New(ctx, db, transact.Config{}))
}

// withOutbox gives an outgoing message no ID, so that one which is enqueued twice arrives under two.
func withOutbox(store *transact.Store, h envelope.Handler) envelope.Handler {
	if store == nil {
		return h
	}
	return store.Wrap(transact.Inbox{}, func(ctx context.Context, tx *sql.Tx, e *envelope.Envelope) error {
		m := envelope.Message{Body: e.Body, ContentType: e.ContentType, Headers: e.Headers}
		if err := store.Enqueue(ctx, tx, transact.Outgoing{Message: m, RoutingKey: *forward, Key: "one key"}); err != nil {
			return err
		}
		return h(ctx, e)
	})
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
