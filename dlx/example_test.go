package dlx_test

import (
	"context"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/dlx"
)

// As the package example sets them up.
var (
	ctx  context.Context
	conn *broker.Conn
	dead *dlx.Queue
)

func Example() {
	ctx := context.Background()
	conn, err := broker.Dial(ctx, "amqp://localhost")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = conn.Close() }()

	dead, err := dlx.New(ctx, conn, dlx.Config{Queue: "payments"})
	if err != nil {
		log.Print(err)
		return
	}
	n, err := dead.Replay(ctx, dlx.Filter{})
	fmt.Println("replayed", n, "error", err)
}

func ExampleQueue_Len() {
	n, err := dead.Len(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(n, "letters wait")
}

func ExampleQueue_Count() {
	n, err := dead.Count(ctx, dlx.Filter{Match: func(l *dlx.Letter) bool { return l.Reason == dlx.Expired }})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(n, "expired before a worker got to them")
}

func ExampleQueue_Browse() {
	for l, err := range dead.Browse(ctx, dlx.Filter{Limit: 20}) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%q %s after %d attempts: %q\n", l.ID, l.Reason, l.Attempts, l.Error)
	}
}

func ExampleQueue_Replay() {
	n, err := dead.Replay(ctx, dlx.Filter{Match: func(l *dlx.Letter) bool { return strings.Contains(l.Error, "timeout") }})
	if err != nil {
		log.Fatalf("stopped after %d: %v", n, err)
	}
	fmt.Println("replayed", n)
}

// Match runs on the caller's goroutine, so waiting in it sets the rate.
func ExampleQueue_Replay_paced() {
	tick := time.NewTicker(time.Second / 50)
	defer tick.Stop()
	n, err := dead.Replay(ctx, dlx.Filter{Match: func(*dlx.Letter) bool {
		<-tick.C
		return true
	}})
	fmt.Println("replayed", n, "error", err)
}

func ExampleQueue_Purge() {
	cutoff := time.Now().AddDate(0, 0, -30)
	n, err := dead.Purge(ctx, dlx.Filter{Match: func(l *dlx.Letter) bool {
		return !l.FailedAt.IsZero() && l.FailedAt.Before(cutoff)
	}})
	if err != nil {
		log.Fatalf("stopped after %d: %v", n, err)
	}
	fmt.Println("purged", n)
}

// Several queues can share a dead-letter queue. Each letter goes back to its own.
func ExampleNew_shared() {
	dead, err := dlx.New(ctx, conn, dlx.Config{Queue: "payments", DeadLetterQueue: "graveyard"})
	if err != nil {
		log.Fatal(err)
	}
	n, err := dead.Replay(ctx, dlx.Filter{AllQueues: true}) // without it, only those of payments
	fmt.Println("replayed", n, "error", err)
}
