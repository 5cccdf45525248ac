// Bench runs ackq beside other Go clients on one RabbitMQ, and prints medians,
// spread and ratios. Give it a broker of its own: it fills queues with up to a
// million messages, and deletes them afterwards.
//
//	go -C bench run . -url amqp://guest:guest@localhost:5672/
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
)

const (
	workers  = 8
	bodySize = 256
)

var (
	brokerURL   = flag.String("url", "", "the broker's `URL`")
	storeURL    = flag.String("stream-url", "", "the `URL` of its stream plugin, for the broker's store of positions and the native sections")
	postgresURL = flag.String("postgres", "", "the `URL` of a PostgreSQL database, for the transact, pgx, relay and wake sections")
	ctl         = flag.String("ctl", "", "the `command` that runs rabbitmqctl on the broker, for the delay-queues section")
	only        = flag.String("only", "", "comma-separated `sections` to run; all by default")
	kinds       = flag.String("queues", "classic,quorum", "comma-separated queue `types`")
	clients     = flag.String("clients", "", "run only the clients whose names contain one of these comma-separated `words`")
	handlers    = flag.String("handlers", "0,1ms,50ms", "comma-separated handler `times` of the window section")
	rounds      = flag.Int("rounds", 5, "how often each client runs")
	messages    = flag.Int("messages", 60_000, "messages in each consume and publish run")
	streamed    = flag.Int("stream-messages", 2_000_000, "messages in each run of the native sections")
	chartFile   = flag.String("chart", "", "write the consume results to this SVG `file`")
	profile     = flag.String("cpuprofile", "", "write a CPU profile to this `file`")
	child       = flag.String("child", "", "internal: the consumer whose memory is measured")
	slowReader  = flag.String("slow-reader", "", "internal: the stream whose reader's memory is measured")
	replicaOf   = flag.String("replica", "", "internal: the queue that a replica consumes")
	relayOf     = flag.String("relay", "", "internal: the schema whose outbox a relay sends")
)

var ctx = context.Background()

type section struct {
	name string
	run  func(kind string)
	kind string // the queue type that it always uses, if any
}

var sections = []section{
	{name: "consume", run: benchConsume}, {name: "publish", run: benchPublish}, {name: "latency", run: benchLatency},
	{name: "keys", run: benchKeys}, {name: "window", run: benchWindow}, {name: "share", run: benchShare},
	{name: "pool", run: benchPool}, {name: "queues", run: benchQueues}, {name: "replicas", run: benchReplicas},
	{name: "memory", run: benchMemory}, {name: "stream", run: benchStream, kind: "stream"},
	{name: "native-publish", run: onStream(benchNativePublish), kind: "stream"}, {name: "native-read", run: onStream(benchNativeRead), kind: "stream"},
	{name: "native-memory", run: onStream(benchNativeMemory), kind: "stream"}, {name: "transact", run: onPostgres(benchTransact), kind: "quorum"},
	{name: "pgx", run: onPostgres(benchPgx), kind: "quorum"}, {name: "relay", run: onPostgres(benchRelay), kind: "quorum"},
	{name: "wake", run: onPostgres(benchWake), kind: "quorum"},
	{name: "schedule", run: benchSchedule, kind: "quorum"}, {name: "delay-queues", run: benchDelayQueues, kind: "quorum"},
}

func main() {
	log.SetFlags(0)
	flag.Parse()
	if *brokerURL == "" || *rounds < 1 || *messages < 1 || *streamed < 1 {
		log.Fatal("give -url, the URL of a RabbitMQ that nothing else is using; -rounds and the numbers of messages must be positive")
	}
	if *child != "" {
		runMemoryChild(*child)
		return
	}
	if *slowReader != "" {
		runSlowReader(*slowReader)
		return
	}
	if *replicaOf != "" {
		runReplica(*replicaOf)
		return
	}
	if *relayOf != "" {
		runRelay(*relayOf)
		return
	}
	chosen := sections
	if *only != "" {
		chosen = nil
		for name := range strings.SplitSeq(*only, ",") {
			i := slices.IndexFunc(sections, func(s section) bool { return s.name == name })
			if i < 0 {
				log.Fatalf("there is no section %q; see docs/performance.md", name)
			}
			chosen = append(chosen, sections[i])
		}
	}
	if *profile != "" {
		check(pprof.StartCPUProfile(must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}

	conn := dial()
	fmt.Printf("RabbitMQ %v, %s, %d cores; median (least..most)\n", conn.Properties["version"], runtime.Version(), runtime.NumCPU())
	check(conn.Close())
	for _, s := range chosen {
		for kind := range strings.SplitSeq(cmp.Or(s.kind, *kinds), ",") {
			fmt.Printf("\n%s, %s queue\n", s.name, kind)
			s.run(kind)
		}
	}
	if *chartFile != "" {
		check(os.WriteFile(*chartFile, chart(), 0o644))
	}
}

// check panics on an error, because the figures of a failed run are not valid.
func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
