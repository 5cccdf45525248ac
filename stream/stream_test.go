package stream_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/prefetch"
	"github.com/ackq/ackq/retry"
	"github.com/ackq/ackq/stream"
	"github.com/ackq/ackq/stream/native"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestBadConfigNamesItsField(t *testing.T) {
	for want, cfg := range map[string]stream.Config{
		"Config.Stream is empty":   {},
		"Config.Group has an @":    {Stream: "s", Group: "a@b"},
		"needs a Config.Store":     {Stream: "s", Group: "g"},
		"cannot be negative":       {Stream: "s", FlushCount: -1},
		"cannot hold a batch":      {Stream: "s", MaxAhead: 5, BatchSize: 6},
		"name a queue together":    {Stream: strings.Repeat("s", 235)},
		"Config.Retry has no":      {Stream: "s", Acking: acking.Auto, Retry: retry.Policy{MaxAttempts: 2}},
		"Config.Prefetch":          {Stream: "s", Prefetch: prefetch.Fixed(0)},
		"Options.Partitions is -1": {Stream: "s", Options: stream.Options{Partitions: -1}},
		"Options.MaxAge":           {Stream: "s", Options: stream.Options{MaxAge: -1}},
		"cannot pick a partition":  {Stream: "s", Options: stream.Options{Partitions: 2, Bindings: []broker.Binding{{Exchange: "x"}}}},
		"is already set":           {Stream: "s", Options: stream.Options{Args: map[string]any{"x-queue-type": "quorum"}}},
		"remove the other Options": {Stream: "s", Options: stream.Options{Partitions: 1, BindingKeys: []string{"eu"}}},
		"empty or repeated":        {Stream: "s", Options: stream.Options{BindingKeys: []string{"eu", "us", "eu"}}},
		"needs a Config.Transport": {Stream: "s", Filter: stream.Filter{Values: []string{"eu"}}},
		"Filter has no Values":     {Stream: "s", Filter: stream.Filter{Unfiltered: true}},
		"set Unfiltered":           {Stream: "s", Transport: new(native.Transport), Filter: stream.Filter{Values: []string{"eu", ""}}},
		"has 1001 Values":          {Stream: "s", Transport: new(native.Transport), Filter: stream.Filter{Values: make([]string, 1001)}},
		"conn is nil":              {Stream: "s"},
	} {
		_, err := stream.New(t.Context(), nil, cfg)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if want == "conn is nil" { // the only valid Config
			err = nil
		}
		if got := cfg.Validate(); fmt.Sprint(got) != fmt.Sprint(err) {
			t.Errorf("%s: Validate gave %v, want %v", want, got, err)
		}
	}
}

func TestTransportThatWasNotDialledIsRefused(t *testing.T) {
	ctx, conn, stop := start(stream.Options{})
	defer stop()
	for _, transport := range []*native.Transport{nil, {}} {
		_, reading := stream.New(ctx, conn, stream.Config{Stream: "orders", Transport: transport})
		_, publishing := stream.NewPublisher(ctx, conn, stream.PublisherConfig{Stream: "orders", Transport: transport})
		if strings.Count(fmt.Sprint(reading, publishing), "native.Dial") != 2 {
			t.Errorf("got %v and %v", reading, publishing)
		}
	}
}

func TestPointText(t *testing.T) {
	for text, want := range map[string]string{
		"FIRST": "first", "next": "end", "end": "end", "0": "0", "42": "42",
		"2026-01-31": "2026-01-31T00:00:00Z", "2026-01-31T10:00:00.9+01:00": "2026-01-31T09:00:00Z",
		"": "", "-1": "", "-5m": "", "last": "",
	} {
		var p stream.Point
		if err := p.UnmarshalText([]byte(text)); (err != nil) != (want == "") || err == nil && p.String() != want {
			t.Errorf("%q gave %v and %v, want %q", text, p, err, want)
		}
	}
	var p stream.Point
	before := stream.AtTime(time.Now().Add(-time.Hour))
	if err := p.UnmarshalText([]byte("1h")); err != nil || p.String() < before.String() || p.String() > stream.AtTime(time.Now().Add(-time.Hour)).String() {
		t.Errorf("an hour ago is %v, %v", p, err)
	}
}
