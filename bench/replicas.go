package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
)

const (
	replicaPartitions, replicaKeys = 12, 1000
	mostReplicas                   = 3
	replicaHandler                 = 10 * time.Millisecond

	// A new owner holds redeliveries back for half a second, so the count starts after replicaWarmUp.
	replicaWarmUp, replicaSpan = time.Second, 10 * time.Second
)

// benchReplicas compares one process with several on a partitioned queue that has a backlog.
func benchReplicas(kind string) {
	conn := must(broker.Dial(ctx, *brokerURL))
	defer conn.Close()
	rates := map[int]series{}
	for round := range *rounds {
		counts := []int{1, mostReplicas}
		if round%2 == 1 {
			slices.Reverse(counts)
		}
		for _, n := range counts {
			rates[n] = append(rates[n], replicasRate(conn, kind, n))
		}
	}
	fmt.Printf("  msg/s of 1 replica: %s; of %d: %s\n", rates[1].format("%.0f"), mostReplicas, rates[mostReplicas].format("%.0f"))
	report(fmt.Sprint(mostReplicas, " replicas over 1"), rates[mostReplicas].dividedBy(rates[1]), ">= 2.7")
}

// replicasRate returns how many messages n processes handle in a second, once they are balanced.
func replicasRate(conn *broker.Conn, kind string, n int) float64 {
	q := &queue{name: "ackq-bench-" + uuid.NewString()[:8], kind: kind, conn: conn}
	check(conn.DeclarePartitions(ctx, q.name, replicaPartitions, q.config().QueueOptions))
	defer func() { check(conn.DeleteQueue(ctx, q.name, broker.DeleteQueueOptions{Force: true})) }()

	// Twice what they can handle, since keys are not spread evenly and the start takes time.
	backlog := 2 * n * workers * int((replicaWarmUp+replicaSpan)/replicaHandler)
	pub := must(publisher.New(ctx, conn, publisher.Config{Exchange: q.name, Partitions: replicaPartitions}))
	for i := range backlog {
		must(pub.Send(ctx, strconv.Itoa(i%replicaKeys), envelope.Message{Body: body}))
	}
	check(pub.Close(ctx))

	var replicas []*replica
	for range n {
		r := startReplica(q)
		defer r.stop()
		replicas = append(replicas, r)
	}
	look := func() (handled int, balanced bool) {
		balanced = true
		for _, r := range replicas {
			count, partitions := r.ask()
			handled, balanced = handled+count, balanced && partitions == replicaPartitions/n
		}
		return handled, balanced
	}
	for began := time.Now(); ; time.Sleep(50 * time.Millisecond) {
		if _, balanced := look(); balanced {
			break
		} else if time.Since(began) > time.Minute {
			check(fmt.Errorf("%d replicas are not balanced after a minute", n))
		}
	}
	time.Sleep(replicaWarmUp)
	before, _ := look()
	began := time.Now()
	time.Sleep(replicaSpan)
	after, _ := look()
	return float64(after-before) / time.Since(began).Seconds()
}

// A replica is a child process. It answers each line of its input, and drains when that ends.
type replica struct {
	cmd     *exec.Cmd
	input   io.WriteCloser
	answers *bufio.Reader
}

func startReplica(q *queue) *replica {
	cmd := exec.Command(must(os.Executable()), "-url", *brokerURL, "-replica", q.name+","+q.kind)
	cmd.Stderr = os.Stderr
	r := &replica{cmd, must(cmd.StdinPipe()), bufio.NewReader(must(cmd.StdoutPipe()))}
	check(cmd.Start())
	return r
}

// ask returns how many messages r has handled, and how many partitions it has.
func (r *replica) ask() (handled, partitions int) {
	must(fmt.Fprintln(r.input))
	must(fmt.Fscanln(r.answers, &handled, &partitions))
	return handled, partitions
}

func (r *replica) stop() {
	check(r.input.Close())
	check(r.cmd.Wait())
}

// runReplica runs in a child process.
func runReplica(spec string) {
	name, kind, _ := strings.Cut(spec, ",")
	cfg := (&queue{name: name, kind: kind}).config()
	cfg.Partitions = replicaPartitions
	conn := must(broker.Dial(ctx, *brokerURL))
	defer conn.Close()
	c := must(consumer.New(ctx, conn, cfg))
	running, stop := context.WithCancel(ctx)
	var handled atomic.Int64
	go func() {
		defer stop()
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			mine := 0
			for _, p := range c.Status().Group.Partitions {
				if p.Mine {
					mine++
				}
			}
			fmt.Println(handled.Load(), mine)
		}
	}()
	check(c.Run(running, func(_ context.Context, e *envelope.Envelope) error {
		time.Sleep(replicaHandler)
		handled.Add(1)
		return e.Ack()
	}))
}
