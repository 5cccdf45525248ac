// Streamfaults publishes and reads over the stream protocol while it kills, cuts and moves parts of a
// three-node cluster. It fails if a message is skipped, stored twice or out of order, or if work
// does not resume. It needs Docker.
//
//	go run ./integration/streamfaults -faults 30
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"time"
)

var (
	faultCount = flag.Int("faults", 30, "how many faults")
	only       = flag.String("only", "", "the `kinds` of fault, with commas between them; the default is all but isolate")
	seed       = flag.Uint64("seed", 0, "picks the faults and their targets; 0 means any")
	rate       = flag.Int("rate", 1200, "messages a second, over all publishers")
	patience   = flag.Duration("patience", 2*time.Minute, "how long work may take to resume")
	groups     = flag.Bool("groups", false, "require that groups resume while a node is down, and not only once it is back")
	verbose    = flag.Bool("v", false, "show ackq's log")
)

func main() {
	log.SetFlags(log.Ltime | log.Lmicroseconds)
	if flag.Parse(); *seed == 0 {
		*seed = rand.Uint64N(1e6) + 1
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	if stop(); err != nil {
		log.Fatalf("FAILED with -seed %d: %v", *seed, err)
	}
	log.Print("passed")
}

func run(ctx context.Context) (err error) {
	random := rand.New(rand.NewPCG(*seed, 0))
	plan, err := planFaults(random)
	if err != nil {
		return err
	}
	log.Printf("starting the cluster, with -seed %d", *seed)
	c, err := startCluster()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.stop()) }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	w, err := startWorkload(ctx, c)
	if err != nil {
		return err
	}
	t := trial{cluster: c, work: w, random: random}
	if err := t.settle(ctx); err != nil {
		return fmt.Errorf("before the first fault: %w", err)
	}
	var pauses pauseTable
	for i, f := range plan {
		w.takePauses()
		log.Printf("fault %d of %d: %s", i+1, len(plan), f.kind)
		if err = f.apply(&t, ctx); err == nil {
			err = t.settle(ctx)
		}
		if err != nil {
			err = fmt.Errorf("fault %d, %s: %w", i+1, f.kind, err)
			break
		}
		pauses.add(f.kind, w.takePauses())
	}
	pauses.print()
	if err == nil {
		err = w.finish(ctx)
	}
	if err == nil {
		err = w.readBack(ctx, c)
	}
	return errors.Join(err, w.violations.err())
}

// await polls check until it returns nil. It returns the latest error once the patience is used up.
func await(ctx context.Context, check func() error) error {
	for deadline := time.Now().Add(*patience); ; time.Sleep(200 * time.Millisecond) {
		switch err := check(); {
		case err == nil || ctx.Err() != nil:
			return ctx.Err()
		case time.Now().After(deadline):
			return fmt.Errorf("after %v: %w", *patience, err)
		}
	}
}
