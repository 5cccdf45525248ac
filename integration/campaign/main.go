// Campaign starts a three-node RabbitMQ cluster in Docker, and PostgreSQL. It runs replicas of a service,
// a publisher and the console against them as separate processes, causes faults, and checks a ledger of
// every message. It exits with 1 if a guarantee was broken.
//
//	go run ./integration/campaign -seed 1 -faults 85
//	go run ./integration/campaign -seed 2 -faults 300 -together 6 -only leader,cut=3,sigkill=2,database
//
// The seed fixes the faults, their order and their targets, but not their timing.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/ackq/ackq/integration/campaign/roles"
	"github.com/ackq/ackq/integration/campaign/work"
)

var (
	seed       = flag.Uint64("seed", 1, "chooses the faults")
	messages   = flag.Int("messages", 20_000, "publish at least this many")
	faultCount = flag.Int("faults", 0, "how many faults; 0 means one round, in which each kind comes once")
	only       = flag.String("only", "", "comma-separated `kinds` of fault, such as leader,cut=3 for three cuts in a round; all by default")
	together   = flag.Int("together", 1, "cause this many faults before waiting for work to resume; those of different parts overlap")
	rate       = flag.Int("rate", 200, "messages a second to the queues")
	streamRate = flag.Int("stream-rate", 1000, "messages a second to the stream")
	resume     = flag.Duration("resume", time.Minute, "fail if work takes longer to resume, once the cluster can serve")
	silence    = flag.Duration("silence", 3*work.Heartbeat, "fail if work stands for longer while no fault is in force and no Status says why")
	patience   = flag.Duration("patience", 2*time.Minute, "give up after this long with no work, or with no missing message arriving at the end")
	logDir     = flag.String("logs", "", "keep the logs of the processes and the nodes in this `directory`")
)

func main() {
	log.SetFlags(log.Ltime)
	if os.Getenv(work.SettingsVariable) != "" {
		if err := roles.Run(); err != nil && !errors.Is(err, context.Canceled) { // a signal during its start
			log.Fatal(err)
		}
		return
	}
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	if stop(); err != nil {
		log.Fatal("FAILED: ", err)
	}
	log.Print("passed")
}

func run(ctx context.Context) (err error) {
	round, err := chosenFaults(*only)
	if err != nil || *rate < 1 || *streamRate < 1 || *together < 1 || *faultCount < 0 || flag.NArg() > 0 {
		return errors.Join(err, errors.New("see -help"))
	}
	steps := plan(*seed, round, *faultCount, *together)
	log.Printf("seed %d; starting the cluster", *seed)
	c := newCampaign(ctx)
	defer func() { err = errors.Join(err, c.tearDown()) }()
	if err := c.setUp(round); err != nil {
		return err
	}
	before, err := c.warmUp()
	if err == nil {
		err = c.runSteps(steps)
	}
	var after map[*process]work.Usage
	if c.ctx.Err() == nil {
		var endErr error
		after, endErr = c.finish()
		err = errors.Join(err, endErr)
	}
	return errors.Join(err, c.report(before, after))
}
