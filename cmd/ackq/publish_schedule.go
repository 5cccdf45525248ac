package main

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
)

// A schedule is when the messages of one run should arrive. The zero value is at once.
type schedule struct {
	at instant
	in wait
}

func (s *schedule) addFlags(cmd *cobra.Command) {
	cmd.Flags().Var(&s.at, "at", "deliver the messages at this `time`, such as 2026-01-31T09:00:00Z")
	cmd.Flags().Var(&s.in, "in", "deliver each message this `long` after it is published, such as 90s, 2h or 7d")
}

func (s *schedule) isSet() bool { return s.at.set || s.in.set }

func (s *schedule) check() error {
	if s.at.set && s.in.set {
		return usagef("--at and --in both say when; leave out one of them")
	}
	return nil
}

// A scheduler is a sender for a schedule.
type scheduler struct {
	*publisher.Publisher
	schedule
	conn    *broker.Conn
	timeout time.Duration
}

func (s scheduler) Send(ctx context.Context, key string, m envelope.Message) (*publisher.Receipt, error) {
	at := s.at.Time
	if s.in.set {
		at = time.Now().Add(time.Duration(s.in.age))
	}
	return whileAnswered(ctx, s.conn, s.timeout, func(ctx context.Context) (*publisher.Receipt, error) { return s.SendAt(ctx, key, m, at) })
}

// openPublisher opens the sender for anything but a super stream.
func (p *publishRun) openPublisher(ctx context.Context, conn *broker.Conn, cfg publisher.Config) error {
	cfg.MaxInFlight = maxInFlight
	pub, err := publisher.New(ctx, conn, cfg)
	if err != nil {
		return err
	}
	if p.sender = pub; p.when.isSet() {
		p.sender = scheduler{pub, p.when, conn, p.timeout}
	}
	if p.when.at.set && time.Until(p.when.at.Time) < 0 {
		p.errOut.printf("the time of --at has passed, so the messages go at once")
	}
	return nil
}

// An instant is a time with a zone, as a flag.
type instant struct {
	time.Time
	set bool
}

func (*instant) Type() string { return "time" }

func (i *instant) String() string {
	if !i.set {
		return ""
	}
	return i.Format(time.RFC3339)
}

// Set takes RFC 3339, also with a space for the T, with no seconds, or with no colon in the offset, as date(1) prints it.
func (i *instant) Set(s string) error {
	s = strings.Replace(strings.ToUpper(strings.Join(strings.Fields(s), " ")), " ", "T", 1)
	for _, clock := range []string{"2006-01-02T15:04:05", "2006-01-02T15:04"} {
		for _, zone := range []string{"Z07:00", "Z0700", " Z07:00", " Z0700", " UTC"} {
			if t, err := time.Parse(clock+zone, s); err == nil {
				*i = instant{t, true}
				return nil
			}
		}
		if _, err := time.Parse(clock, s); err == nil {
			return errors.New("it has no time zone; add Z for UTC, or an offset such as +01:00")
		}
	}
	return errors.New("use a date, a time and a zone, such as 2026-01-31T09:00:00Z; for a duration, use --in")
}

// A wait is an age that may be zero, as a script may compute it.
type wait struct {
	age
	set bool
}

func (w *wait) Set(s string) error {
	s, w.set = strings.NewReplacer("H", "h", "D", "d", "S", "s").Replace(strings.Join(strings.Fields(s), "")), true // an M may mean months
	if s != "" && strings.TrimRight(s, "smhd") == "0" {
		return nil
	} else if w.age.Set(s) != nil {
		return errors.New("use a duration such as 90s, 15m, 1h30m or 7d; for a date, use --at")
	}
	return nil
}
