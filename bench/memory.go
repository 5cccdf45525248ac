package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
)

const (
	mixed                  = "mixed" // in place of a handler's time
	mixedSmall, mixedLarge = 30_000, 120
)

func benchMemory(kind string) {
	q := newQueue(kind)
	defer q.remove()
	peak := func(mode string, handlerTime time.Duration) string { return q.peak(mode, handlerTime.String()) }
	const slow = 10 * time.Millisecond
	for _, backlog := range []int{100_000, 1_000_000} {
		q.fill(backlog, bodySize)
		fmt.Printf("  backlog %7d, slow handler: Manual %s, Auto %s, target < 64 MiB\n", backlog, peak("manual", slow), peak("auto", slow))
	}
	q.purge()
	q.fill(1500, 1<<20)
	fmt.Printf("  1 MiB bodies, Manual: slow handler %s, empty handler %s, target < 256 MiB\n", peak("manual", 100*time.Millisecond), peak("manual", 0))
	benchMixed(kind)
}

// benchMixed lets small messages grow the window before large ones arrive.
func benchMixed(kind string) {
	q := newQueue(kind)
	defer q.remove()
	for _, mode := range []string{"manual", "auto"} {
		q.fill(mixedSmall, bodySize)
		q.fill(mixedSmall+mixedLarge, 8<<20)
		fmt.Printf("  %d small bodies, then %d of 8 MiB at 1 s each, %s: %s, target < 384 MiB\n", mixedSmall, mixedLarge, mode, q.peak(mode, mixed))
	}
}

// peak returns the peak memory of a process that consumes q, with that time for each message.
func (q *queue) peak(mode, handlerTime string) string {
	cmd := exec.Command(must(os.Executable()), "-url", *brokerURL, "-child", strings.Join([]string{q.name, q.kind, mode, handlerTime}, ","))
	cmd.Stderr = os.Stderr
	return string(must(cmd.Output()))
}

// runMemoryChild runs in a child process. It consumes for some seconds and prints its peak
// resident memory, from Linux's /proc.
func runMemoryChild(spec string) {
	parts := strings.Split(spec, ",")
	cfg := (&queue{name: parts[0], kind: parts[1]}).config()
	check(cfg.Acking.UnmarshalText([]byte(parts[2])))
	cfg.Drain = time.Millisecond
	conn := must(broker.Dial(ctx, *brokerURL))
	defer conn.Close()
	length, handlerTime := 2*time.Minute, time.Second
	if parts[3] != mixed {
		if length, handlerTime = 8*time.Second, must(time.ParseDuration(parts[3])); handlerTime == 0 {
			length = 3 * time.Second
		}
	}
	ctx, stop := context.WithTimeout(ctx, length)
	defer stop()
	var handled atomic.Int32
	err := must(consumer.New(ctx, conn, cfg)).Run(ctx, func(_ context.Context, e *envelope.Envelope) error {
		if parts[3] != mixed || len(e.Body) > bodySize {
			time.Sleep(handlerTime)
		}
		if parts[3] == mixed && handled.Add(1) == mixedSmall+mixedLarge {
			defer stop()
		}
		return e.Ack()
	})
	if !errors.As(err, new(*health.DrainError)) {
		check(err)
	}
	printPeakMemory()
}

func printPeakMemory() {
	kib := regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(must(os.ReadFile("/proc/self/status")))[1]
	fmt.Printf("%d MiB", must(strconv.Atoi(string(kib)))>>10)
}
