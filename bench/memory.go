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
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
)

func benchMemory(kind string) {
	q := newQueue(kind)
	defer q.remove()
	peak := func(mode string, service time.Duration) string {
		spec := strings.Join([]string{q.name, kind, mode, service.String()}, ",")
		cmd := exec.Command(must(os.Executable()), "-url", *brokerURL, "-child", spec)
		cmd.Stderr = os.Stderr
		return string(must(cmd.Output()))
	}
	const slow = 10 * time.Millisecond
	for _, backlog := range []int{100_000, 1_000_000} {
		q.fill(backlog, bodySize)
		fmt.Printf("  backlog %7d, slow handler: Manual %s, Auto %s, target < 64 MiB\n", backlog, peak("manual", slow), peak("auto", slow))
	}
	q.purge()
	q.fill(1500, 1<<20)
	fmt.Printf("  1 MiB bodies, Manual: slow handler %s, empty handler %s, target < 256 MiB\n", peak("manual", 100*time.Millisecond), peak("manual", 0))
}

// holdBacklog is a process of its own, which consumes for some seconds and prints its
// peak resident memory. That is read from Linux's /proc.
func holdBacklog(spec string) {
	parts := strings.Split(spec, ",")
	cfg, service := (&queue{name: parts[0], kind: parts[1]}).config(), must(time.ParseDuration(parts[3]))
	check(cfg.Acking.UnmarshalText([]byte(parts[2])))
	cfg.Drain = time.Millisecond
	conn := must(broker.Dial(ctx, *brokerURL))
	defer conn.Close()
	length := 8 * time.Second
	if service == 0 {
		length = 3 * time.Second
	}
	ctx, stop := context.WithTimeout(ctx, length)
	defer stop()
	err := must(consumer.New(ctx, conn, cfg)).Run(ctx, func(_ context.Context, e *envelope.Envelope) error {
		time.Sleep(service)
		return e.Ack()
	})
	if !errors.As(err, new(*health.DrainError)) {
		check(err)
	}
	kib := regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(must(os.ReadFile("/proc/self/status")))[1]
	fmt.Printf("%d MiB", must(strconv.Atoi(string(kib)))>>10)
}
