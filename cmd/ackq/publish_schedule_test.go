package main

import (
	"testing"
	"time"

	"github.com/ackq/ackq/broker"
)

func TestPublishLater(t *testing.T) {
	s := newScene(t)
	began := time.Now()
	s.start(input("soon"), "publish", "q", "--in", "300ms").exits(exitOK).prints("published 1 message")
	s.until("it arrives", func() bool { return len(s.messages("q")) == 1 })
	if took := time.Since(began); took < 300*time.Millisecond {
		t.Errorf("it came after %v", took)
	}
	s.start(input("a\nb"), "publish", "q", "--in", "7d").exits(exitOK)
	s.start(input("c"), "publish", "q", "--at", time.Now().Add(time.Hour).Format(time.RFC3339)).exits(exitOK)
	s.start(input("past"), "publish", "q", "--at", "2001-01-01T00:00:00Z").exits(exitOK).says("has passed")
	s.start(input("now"), "publish", "q", "--in", "0s").exits(exitOK)
	s.ackq("status", "q").exits(exitOK).prints("ready 3 q", "scheduled 3 ackq.delay")
	s.ackq("status", "q", "--json").exits(exitOK).prints(`"retrying":0`, `"scheduled":3`)

	s.start(input("a"), "publish", "q", "--in", "9000d").exits(exitFailed).says("more than 8 years")
	s.start(input("a"), "publish", "typo", "--in", "1h").exits(exitNotFound)
	s.start(input("a"), "publish", "k", "--exchange", "typo", "--in", "1h").exits(exitNotFound).says(`exchange "typo"`)
	s.ackq("publish", "q", "--in", "1h", "--at", "2030-01-01T00:00:00Z").exits(exitUsage).says("leave out one")
	for flag, text := range map[string]string{
		"--at=2030-01-31 09:00": "no time zone", "--at=2030-01-31": "a time and a zone", "--at=2030-01-31 09:00 CST": "a time and a zone",
		"--at=": "a time and a zone", "--at=2h": "use --in", "--in=": "use a duration", "--in=90": "use a duration", "--in=-1h": "use a duration",
	} {
		s.ackq("publish", "q", flag).exits(exitUsage).says(text)
	}
}

func TestPublishLaterToPartitions(t *testing.T) {
	s := newScene(t)
	s.must(s.conn.DeclarePartitions(s.ctx, "orders", 3, broker.QueueOptions{}))
	s.start(input("a"), "publish", "orders", "--partition-key", "ann", "--in", "10ms").exits(exitOK)
	s.start(input("b"), "publish", "ann", "--exchange", "orders", "--in", "10ms").exits(exitOK)
	s.until("both arrive", func() bool { return len(s.messages("orders")) == 2 })
}

func TestTimesAsPeopleTypeThem(t *testing.T) {
	want := time.Date(2030, 1, 31, 8, 0, 0, 0, time.UTC)
	for _, text := range []string{
		"2030-01-31T08:00:00Z", "2030-01-31t08:00:00z", " 2030-01-31  09:00:00+01:00\n", "2030-01-31T09:00+01:00", "2030-01-31T09:00:00+0100",
		"2030-01-31 03:00:00 -0500", "2030-01-31 08:00 UTC", "2030-01-31T08:00:00.000Z", "2030-01-31 8:00Z",
	} {
		var at instant
		if err := at.Set(text); err != nil || !at.Equal(want) {
			t.Errorf("%q is %v: %v", text, at.Time, err)
		}
	}
	for text, want := range map[string]time.Duration{"1h 30m": 90 * time.Minute, " 72H": 72 * time.Hour, "1.5d": 36 * time.Hour, "0": 0, "0d": 0} {
		var in wait
		if err := in.Set(text); err != nil || time.Duration(in.age) != want {
			t.Errorf("%q is %v: %v", text, in.age, err)
		}
	}
}
