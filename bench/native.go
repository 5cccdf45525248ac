package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/google/uuid"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/offset"
	"github.com/ackq/ackq/offset/brokerstore"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/stream"
	"github.com/ackq/ackq/stream/native"
)

const (
	officialSend, officialBatch = "official Send", "official BatchSend"
	officialRead                = "official, empty handler"
	nativeBatch                 = 100
)

func (q *queue) emptyStream() {
	q.with(func(ch *amqp.Channel) { must(ch.QueueDelete(q.name, false, false, false)) })
	check(stream.Declare(ctx, q.conn, q.name, stream.Options{}))
}

// onStream returns a section that runs f on a stream of its own, if the stream plugin's URL was given.
func onStream(f func(q *queue)) func(kind string) {
	return func(kind string) {
		if *storeURL == "" {
			fmt.Println("  skipped: it needs -stream-url")
			return
		}
		q := &queue{name: "ackq-bench-" + uuid.NewString()[:8], kind: kind, conn: must(broker.Dial(ctx, *brokerURL))}
		defer q.remove()
		f(q)
	}
}

var streamWriters = []client{
	{ackqSend, 1, sendNative}, {officialSend, 1, sendOfficial(1, bareMessage)}, {officialBatch, 1, sendOfficial(nativeBatch, bareMessage)},
	{officialBatch + ", with IDs", 1, sendOfficial(nativeBatch, messageWithID)},
}

// benchNativePublish compares ackq on the stream protocol with RabbitMQ's own Go client.
func benchNativePublish(q *queue) {
	r := compareOn(q, *streamed, streamWriters, func(int) { q.emptyStream() })
	for _, theirs := range streamWriters[1:] {
		report("Send over "+theirs.name, r[ackqSend].rate.dividedBy(r[theirs.name].rate), ">= 0.9")
	}
}

// benchNativeRead reads what each has written. The official client's messages have no ID and no header, so it reads those far faster.
func benchNativeRead(q *queue) {
	for _, writer := range streamWriters[:2] {
		fmt.Printf("  reading what %s wrote\n", writer.name)
		q.emptyStream()
		writer.run(q, *streamed)
		compareReaders(q)
	}
}

func compareReaders(q *queue) {
	dir := must(os.MkdirTemp("", "ackq-bench"))
	defer func() { check(os.RemoveAll(dir)) }()
	local, remote := must(offset.OpenFile(filepath.Join(dir, "offsets"))), must(brokerstore.Dial(ctx, *storeURL))
	defer func() { check(local.Close()); check(remote.Close()) }()
	readers := []client{
		{officialRead, 1, timeConsume(viaOfficial)},
		{"Run, broker store", 1, timeConsume(viaNative(stream.Config{Store: remote}))},
		{"Run, file store", 1, timeConsume(viaNative(stream.Config{Store: local}))},
		{"Run, broker store, 8 workers", 1, timeConsume(viaNative(stream.Config{Store: remote, Workers: workers}))},
		{"RunBatch, broker store", 1, timeConsume(viaNative(stream.Config{Store: remote, BatchSize: nativeBatch}))},
		{"RunBatch, file store", 1, timeConsume(viaNative(stream.Config{Store: local, BatchSize: nativeBatch}))},
	}
	r := compareOn(q, *streamed, readers, func(int) {})
	for i, ours := range readers[1:] {
		report(ours.name+", over official", r[ours.name].rate.dividedBy(r[officialRead].rate), map[bool]string{true: ">= 0.9", false: ">= 1.0"}[i < 3])
	}
}

func sendNative(q *queue, n int) (from, to usage) {
	fast := must(native.Dial(ctx, *storeURL))
	defer func() { check(fast.Close()) }()
	pub := must(stream.NewPublisher(ctx, q.conn, stream.PublisherConfig{Stream: q.name, NoDeclare: true, Transport: fast}))
	var last *publisher.Receipt
	from = currentUsage()
	for range n {
		last = must(pub.Send(ctx, "", envelope.Message{Body: body}))
	}
	check(pub.Flush(ctx))
	to = currentUsage()
	check(last.Wait(ctx))
	check(pub.Close(ctx))
	return from, to
}

// viaNative reads in a new group, and acks each message.
func viaNative(cfg stream.Config) subscriber {
	return func(ctx context.Context, q *queue, handle func([]byte)) {
		fast := must(native.Dial(ctx, *storeURL))
		defer func() { check(fast.Close()) }()
		cfg.Stream, cfg.NoDeclare, cfg.Group, cfg.Transport = q.name, true, uuid.NewString()[:8], fast
		r := must(stream.New(ctx, q.conn, cfg))
		ack := func(_ context.Context, e *envelope.Envelope) error {
			handle(e.Body)
			return e.Ack()
		}
		if cfg.BatchSize == 0 {
			check(r.Run(ctx, ack))
		} else {
			check(r.RunBatch(ctx, func(ctx context.Context, batch []*envelope.Envelope) error {
				for _, e := range batch {
					check(ack(ctx, e))
				}
				return nil
			}))
		}
		q.with(func(ch *amqp.Channel) { check(ch.ExchangeDelete(q.name+"@"+cfg.Group+".started", false, false)) })
	}
}

// benchNativeMemory measures a reader that cannot keep up, behind two sizes of backlog.
func benchNativeMemory(q *queue) {
	for _, backlog := range []int{*streamed / 2, 5 * *streamed} {
		q.emptyStream()
		sendNative(q, backlog)
		cmd := exec.Command(must(os.Executable()), "-url", *brokerURL, "-stream-url", *storeURL, "-slow-reader", q.name)
		cmd.Stderr = os.Stderr
		fmt.Printf("  backlog %8d, 8 workers at 1 ms: %s\n", backlog, must(cmd.Output()))
	}
}

// runSlowReader runs in a child process. It reads for some seconds and prints its peak resident memory.
func runSlowReader(name string) {
	conn, fast := must(broker.Dial(ctx, *brokerURL)), must(native.Dial(ctx, *storeURL))
	defer func() { check(fast.Close()); check(conn.Close()) }()
	ctx, stop := context.WithTimeout(ctx, 20*time.Second)
	defer stop()
	r := must(stream.New(ctx, conn, stream.Config{Stream: name, NoDeclare: true, Workers: workers, Transport: fast}))
	check(r.Run(ctx, func(_ context.Context, e *envelope.Envelope) error {
		time.Sleep(time.Millisecond)
		return e.Ack()
	}))
	printPeakMemory()
}
