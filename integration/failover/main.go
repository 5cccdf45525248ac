// Failover measures how long a keyed queue stands still after its leader's node is killed. In
// each kill it compares ackq with plain amqp091-go, on queues of their own. It needs Docker.
//
//	go run ./integration/failover -kills 5
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/ackq/ackq/integration/internal/rig"
)

var (
	kills   = flag.Int("kills", 5, "how many kills")
	erlang  = flag.String("erlang", "", "`arguments` for each node's Erlang runtime, such as '-kernel net_setuptime 2'")
	restart = flag.Bool("restart", false, "start the killed container again at once, so that its address refuses connections")
	verbose = flag.Bool("v", false, "show ackq's log")
)

// A layout says where a queue's consumers are when a node is killed.
type layout struct {
	name     string
	onKilled bool          // the active consumer is connected to the node that is killed
	other    bool          // a consumer is connected to another node
	survives bool          // the leader is on a third node, and only the active consumer's is killed
	late     time.Duration // that one subscribes this long after the kill; 0 is before it
}

var layouts = []layout{
	{name: "active on the leader's node, with a standby", onKilled: true, other: true},
	{name: "active on the leader's node, and reconnects", onKilled: true},
	{name: "active on another node", other: true},
	{name: "active on the killed node, which is not the leader", onKilled: true, other: true, survives: true},
	{name: "subscribes at the kill", other: true, late: time.Nanosecond},
	{name: "subscribes 0.1 s after it", other: true, late: 100 * time.Millisecond},
	{name: "subscribes 0.3 s after it", other: true, late: 300 * time.Millisecond},
	{name: "subscribes 1 s after it", other: true, late: time.Second},
	{name: "subscribes 3 s after it", other: true, late: 3 * time.Second},
}

// A client starts a consumer of q, which subscribes when start is closed. It tries the nodes in turn.
type client struct {
	name    string
	consume func(ctx context.Context, q *queue, start <-chan struct{}, nodes ...*rig.Node) error
}

var clients = []client{{"amqp091-go", consumePlain}, {"ackq", consumeKeyed}}

// A trial is one client in one layout.
type trial struct {
	layout layout
	client string
}

func main() {
	log.SetFlags(log.Ltime | log.Lmicroseconds)
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	if stop(); err != nil {
		log.Fatal("FAILED: ", err)
	}
}

func run(ctx context.Context) (err error) {
	cluster, err := rig.StartCluster(3, strings.Fields(*erlang)...)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Stop()) }()
	stalls := map[trial][]float64{}
	for i := range *kills {
		first := i % len(cluster.Nodes)
		queues, err := measureKill(ctx, i, slices.Concat(cluster.Nodes[first:], cluster.Nodes[:first]))
		if err != nil {
			return err
		}
		for _, q := range queues {
			stalls[q.trial] = append(stalls[q.trial], q.stall.Seconds())
		}
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "consumer\tclient\tseconds from each kill until a new message is handled")
	for _, l := range layouts {
		for _, c := range clients {
			_, _ = fmt.Fprintf(table, "%s\t%s\t%4.1f\n", l.name, c.name, stalls[trial{l, c.name}])
		}
	}
	return table.Flush()
}
