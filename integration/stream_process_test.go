package integration_test

import (
	"context"
	"encoding/binary"
	"errors"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/offset"
	"github.com/ackq/ackq/offset/brokerstore"
	"github.com/ackq/ackq/stream"
	"github.com/ackq/ackq/stream/native"
)

const childFlushCount, childMaxAhead = 500, 2000

func init() { children["reader"] = childReader }

func openStore(ctx context.Context, where string) (offset.Store, error) {
	if strings.Contains(where, "://") {
		return brokerstore.Dial(ctx, where)
	}
	for {
		if file, err := offset.OpenFile(where); !errors.Is(err, offset.ErrLocked) {
			return file, err
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// childReader reads until it is killed, and appends each ID to a file before the ack.
func childReader(args []string) error {
	ctx, url, name, where, path := context.Background(), args[0], args[1], args[2], args[3]
	done, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	conn, err := broker.Dialer{Logger: slog.New(slog.DiscardHandler)}.Dial(ctx, url)
	if err != nil {
		return err
	}
	store, err := openStore(ctx, where)
	if err != nil {
		return err
	}
	var fast stream.Transport
	if streamURL := args[4]; streamURL != "" {
		if fast, err = native.Dial(ctx, streamURL); err != nil {
			return err
		}
	}
	r, err := stream.New(ctx, conn, stream.Config{
		Stream: name, Transport: fast, Group: "g", Store: store, Workers: 8, FlushCount: childFlushCount, MaxAhead: childMaxAhead,
		OnGap: func(gap *stream.GapError) error { return gap },
	})
	if err != nil {
		return err
	}
	return r.Run(ctx, func(_ context.Context, e *envelope.Envelope) error {
		if rand.N(100) == 0 { // so that they finish out of order
			time.Sleep(rand.N(20 * time.Millisecond))
		}
		id, _ := strconv.Atoi(e.ID)
		if _, err := done.Write(binary.BigEndian.AppendUint32(nil, uint32(id))); err != nil {
			return err
		}
		return e.Ack()
	})
}

// A shoal runs reader processes on one stream.
type shoal struct {
	*creek
	where, path string
	seen        map[uint32]bool
	runs        int
	overtaken   int
}

func eachStore(t *testing.T, opts stream.Options, f func(t *testing.T, s *shoal)) {
	t.Parallel()
	for _, store := range []string{"file", "broker"} {
		t.Run(store, func(t *testing.T) {
			dir := t.TempDir()
			s := &shoal{where: filepath.Join(dir, "offsets"), path: filepath.Join(dir, "done"), seen: map[uint32]bool{}}
			if store == "broker" {
				s.where = mq.StreamURL(t)
			}
			s.creek = newCreek(t, opts)
			s.must(os.WriteFile(s.path, nil, 0o600))
			f(t, s)
		})
	}
}

func (s *shoal) spawn() *exec.Cmd {
	streamURL := ""
	if s.cfg.Transport != nil {
		streamURL = mq.StreamURL(s.t)
	}
	cmd := childCommand(s.t, "reader", mq.URL(s.t), s.queue, s.where, s.path, streamURL)
	cmd.Stderr = os.Stderr
	s.must(cmd.Start())
	return cmd
}

func (s *shoal) kill(cmd *exec.Cmd) {
	s.must(cmd.Process.Kill())
	if _ = cmd.Wait(); cmd.ProcessState.Exited() {
		s.t.Fatal("the reader had ended by itself")
	}
}

// distinct returns how many different messages have been handled.
func (s *shoal) distinct() int {
	data, err := os.ReadFile(s.path)
	s.must(err)
	for ; 4*s.runs+4 <= len(data); s.runs++ {
		id := binary.BigEndian.Uint32(data[4*s.runs:])
		if s.seen[id] = true; id > 0 && !s.seen[id-1] {
			s.overtaken++
		}
	}
	return len(s.seen)
}

func TestStreamSkipsNothingThroughTenKills(t *testing.T) {
	eachStore(t, stream.Options{}, func(t *testing.T, s *shoal) {
		const n, kills = 100_000, 10
		for range kills {
			s.fill(n / kills)
		}
		worst := 0
		for round := 1; round <= kills+1; round++ {
			repeats, cmd := s.runs-len(s.seen), s.spawn()
			goal := map[bool]int{true: n, false: round * n / (kills + 3)}[round > kills]
			rig.Eventually(t, "work has gone on", func() bool { return s.distinct() >= goal })
			s.kill(cmd)
			if handled := s.distinct(); round <= kills && handled == n {
				t.Fatalf("kill %d came after the last message", round)
			}
			worst = max(worst, s.runs-len(s.seen)-repeats)
		}
		t.Logf("%d repeats in all, at most %d for one kill; %d finished out of order", s.runs-n, worst, s.overtaken)
		if worst > childMaxAhead || s.overtaken == 0 {
			t.Errorf("want at most %d repeats for a kill, and some out of order", childMaxAhead)
		}
	})
}

func TestStreamStandbyTakesOverFromAKilledMember(t *testing.T) {
	eachStore(t, stream.Options{Partitions: 3}, func(t *testing.T, s *shoal) {
		fill := func(n int) {
			for i := range 3 {
				s.append(s.partition(i), n, 0)
			}
		}
		fill(10)
		member := s.spawn()
		rig.Eventually(t, "the member has every partition", func() bool { return s.distinct() == s.sent })
		s.spawn()
		fill(3000)
		rig.Eventually(t, "work is flowing", func() bool { return s.distinct() > 1000 })
		s.kill(member)
		killed := time.Now()
		fill(10)
		rig.Eventually(t, "the standby has done the rest", func() bool { return s.distinct() == s.sent })
		if took := time.Since(killed); took > 15*time.Second {
			t.Errorf("the takeover took %v", took)
		} else {
			t.Logf("it had caught up after %v", took)
		}
	})
}
