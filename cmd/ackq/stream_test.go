package main

import (
	"errors"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/offset"
	"github.com/ackq/ackq/stream"
)

func TestTail(t *testing.T) {
	s := newScene(t)
	s.must(stream.Declare(s.ctx, s.conn, "s", stream.Options{Partitions: 2}))
	s.start(input("x"), "publish", "s").exits(exitUsage).says("--partition-key")
	s.start(input("one\n"+nasty+"\nthree"), "publish", "s", "--partition-key=k").exits(exitOK)
	s.ackq("tail", "s", "--from=first", "--limit=2").exits(exitOK).prints("0 k one", `1 k \x1b[2J`)
	s.start(failing(syscall.EPIPE), "tail", "s", "--from=first").exits(exitOK)

	following := s.ackq("tail", "s", "--json")
	following.awaitNote("following")
	s.start(input(`{"version":1,"routing_key":"k","body":"four"}`), "publish", "s", "--from-export").exits(exitOK)
	s.until("it is printed", func() bool { return strings.Contains(following.stdout.String(), "four") })
	following.signal()
	if following.exits(exitOK).prints(`"offset":3`, `"routing_key":"k"`); strings.Count(following.stdout.String(), "\n") != 1 {
		t.Errorf("it printed %s", &following.stdout)
	}
}

func TestNamedPartitions(t *testing.T) {
	s := newScene(t)
	s.must(s.conn.DeclareExchange(s.ctx, "s", broker.ExchangeOptions{Type: broker.Direct}))
	for _, key := range []string{"eu", "us"} {
		s.must(stream.Declare(s.ctx, s.conn, "s-"+key, stream.Options{Bindings: []broker.Binding{{Exchange: "s", Key: key}}}))
	}
	path := filepath.Join(t.TempDir(), "offsets.json")
	file, err := offset.OpenFile(path)
	s.must(err)
	s.must(errors.Join(file.Save(s.ctx, "", map[string]int64{"s-us": 0}), file.Close()))

	const keys = "--binding-keys=eu,us"
	s.start(input("x"), "publish", "s", "--partition-key=us").exits(exitNotFound).says("set --binding-keys")
	s.ackq("tail", "s").exits(exitNotFound).says("set --binding-keys")
	s.ackq("offsets", "s", "--file", path).exits(exitNotFound).says("set --binding-keys")
	s.start(input("x"), "publish", "s", keys, "--partition-key=uk").exits(exitNotFound).says("one of --binding-keys")
	s.start(input("x"), "publish", "s", keys, "--partition-key=us").exits(exitOK)
	s.ackq("tail", "s", keys, "--from=first", "--limit=1").exits(exitOK).prints("s-us 0 us x")
	s.ackq("offsets", "s", keys, "--file", path).exits(exitOK).prints("1 s-us 0 1")
	s.ackq("offsets", "set", "s", "first", keys, "--file", path).exits(exitOK).prints("1 s-us -1 0")
}

func TestOffsetsInAFile(t *testing.T) {
	s := newScene(t)
	s.must(stream.Declare(s.ctx, s.conn, "s", stream.Options{}))
	s.start(input("a\nb\nc"), "publish", "s").exits(exitOK)
	path := filepath.Join(t.TempDir(), "offsets.json")
	offsets := func(args ...string) *call {
		return s.ackq(append([]string{"offsets", "--group=g", "--file", path}, args...)...)
	}
	offsets("s").exits(exitNotFound)

	file, err := offset.OpenFile(path)
	s.must(err)
	s.must(file.Save(s.ctx, "g", map[string]int64{"s": 2}))
	offsets("s", "--json").exits(exitOK).prints(`{"group":"g","stream":"s","partition":0,"position":2,"next_offset":3}`)
	offsets("set", "s", "1").exits(exitInUse)
	s.must(file.Close())

	offsets("set", "s", "1").exits(exitOK).prints("0 s 0 1").says("before: next offset in s: 3")
	offsets("set", "s", "99").exits(exitNotFound)
	offsets("set", "s", "first", "--partition=4").exits(exitNotFound)
	offsets("s").exits(exitOK).prints("0 s 0 1")
}

func TestStreamURLOf(t *testing.T) {
	for from, want := range map[string]string{
		"amqp://u:p%40@mq:5673/a%2Fb?heartbeat=5": "rabbitmq-stream://u:p%40@mq:5552/a%2Fb",
		"amqps://[::1]": "rabbitmq-stream+tls://[::1]:5551",
	} {
		if got := streamURLOf(from); got != want {
			t.Errorf("%s gave %s", from, got)
		}
	}
}
