package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/retry"
)

const (
	roleEnv = "ACKQ_TEST_CAMPAIGN_ROLE"

	// heartbeat is half the default, to shorten the faults that must last longer than two heartbeats.
	heartbeat = 5 * time.Second

	bodySize = 256
)

func runChild(role string, args []string) error {
	kind, urls := args[0], args[1:]
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	var sockets atomic.Int32
	publishing, pause := make(chan bool, 8), make(chan struct{})
	go func() {
		defer os.Exit(1) // the campaign is gone
		for commands := bufio.NewScanner(os.Stdin); commands.Scan(); {
			switch commands.Text() {
			case "go", "rest":
				publishing <- commands.Text() == "go"
			case "yield":
				pause <- struct{}{}
			case "stacks":
				_ = pprof.Lookup("goroutine").WriteTo(os.Stderr, 1)
			case "usage":
				var mem runtime.MemStats
				runtime.GC()
				runtime.ReadMemStats(&mem)
				fmt.Println("usage", runtime.NumGoroutine(), sockets.Load(), mem.HeapAlloc)
			}
		}
	}()
	conn, err := broker.Dialer{Heartbeat: heartbeat, NetDial: countingDialer(&sockets)}.Dial(ctx, urls...)
	if err != nil {
		return err
	}
	defer conn.Close()
	switch {
	case role == "publisher" && kind == orders:
		return runOrdersPublisher(ctx, conn, publishing)
	case role == "publisher":
		return runPublisher(ctx, conn, kind, publishing)
	case kind == orders:
		return runOrdersWorker(ctx, conn)
	}
	return runWorker(ctx, conn, kind, pause)
}

func workerConfig(kind string) consumer.Config {
	cfg := consumer.Config{Queue: kind, Workers: 8}
	cfg.Retry = retry.Policy{MaxAttempts: 4, BackOff: func() backoff.BackOff { return backoff.NewConstantBackOff(time.Second) }}
	switch kind {
	case "keyed":
		cfg.Key = func(e *envelope.Envelope) string { return e.CorrelationID }
	case orders:
		cfg.Partitions, cfg.UnorderedRetries = partitions, *unordered
	case "batch":
		cfg.Workers, cfg.BatchSize = 2, 20
	}
	return cfg
}

func runWorker(ctx context.Context, conn *broker.Conn, kind string, pause <-chan struct{}) error {
	c, err := consumer.New(ctx, conn, workerConfig(kind))
	if err != nil {
		return err
	}
	go func() {
		for range pause {
			c.Pause()
			time.Sleep(500 * time.Millisecond)
			c.Resume()
		}
	}()
	if kind != "batch" {
		return c.Run(ctx, func(_ context.Context, e *envelope.Envelope) error {
			time.Sleep(5 * time.Millisecond) // so that a fault happens while messages are being handled
			return decide(e)
		})
	}
	return c.RunBatch(ctx, func(_ context.Context, batch []*envelope.Envelope) (err error) {
		time.Sleep(20 * time.Millisecond)
		for _, e := range batch {
			err = errors.Join(err, decide(e))
		}
		return err
	})
}

func decide(e *envelope.Envelope) error {
	if id, _ := strconv.Atoi(e.ID); id > 0 && failsAsPlanned(id, e.Attempt) {
		return e.Retry(errors.New("as planned"))
	}
	if e.ID != "" { // or it is a probe
		fmt.Println("done", e.ID)
	}
	return e.Ack()
}

// runPublisher sends half of the queues' messages, with Send or with Publish.
func runPublisher(ctx context.Context, conn *broker.Conn, kind string, publishing <-chan bool) error {
	pub, err := publisher.New(ctx, conn, publisher.Config{})
	if err != nil {
		return err
	}
	var open sync.WaitGroup
	inFlight, body := make(chan struct{}, 2000), make([]byte, bodySize)
	id := map[string]int{"send": firstSendID, "publish": firstPublishID}[kind]
	return paced(publishing, &open, *rate/2, func() error {
		queue, m := queues[id%len(queues)], envelope.Message{ID: strconv.Itoa(id), CorrelationID: strconv.Itoa(id % 5003), Body: body}
		id += idStep
		inFlight <- struct{}{}
		outcome := func(ctx context.Context) error { return pub.Publish(ctx, queue, m) }
		if kind == "send" {
			receipt, err := pub.Send(ctx, queue, m)
			if err != nil {
				return err
			}
			outcome = receipt.Wait
		}
		open.Go(func() {
			reportPublish(m.ID, outcome(ctx))
			<-inFlight
		})
		return nil
	})
}

// paced calls send at that rate while publishing is on, until it fails. It rests once open is done.
func paced(publishing <-chan bool, open *sync.WaitGroup, perSecond int, send func() error) error {
	const ticks = 50
	owed := 0 // calls, times ticks
	for on, tick := false, time.Tick(time.Second/ticks); ; {
		select {
		case on = <-publishing:
			if !on {
				open.Wait()
				fmt.Println("resting")
			}
		case <-tick:
		}
		if !on {
			continue
		}
		for owed += max(perSecond, 1); owed >= ticks; owed -= ticks {
			if err := send(); err != nil {
				return err
			}
		}
	}
}

func reportPublish(id string, err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, time.Now().Format(time.TimeOnly), id, err)
		fmt.Println("refused", id)
	} else {
		fmt.Println("confirmed", id)
	}
}

// countingDialer dials TCP, and keeps count of the sockets that have not been closed.
func countingDialer(open *atomic.Int32) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		open.Add(1)
		return &countedConn{conn, sync.OnceFunc(func() { open.Add(-1) })}, nil
	}
}

type countedConn struct {
	net.Conn
	closed func()
}

func (c *countedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}
