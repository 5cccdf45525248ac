package main

import (
	"context"
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/ackq/ackq/stream"
)

// A count is a flag that cannot be negative.
type count int

func (c *count) String() string { return strconv.Itoa(int(*c)) }
func (*count) Type() string     { return "N" }

func (c *count) Set(s string) error {
	n, err := strconv.Atoi(s)
	if err != nil || n < 0 {
		return errors.New("use a whole number, 0 or more")
	}
	*c = count(n)
	return nil
}

// A byteLimit is the most bytes of input that one message may take.
type byteLimit int

func (b *byteLimit) String() string { return strconv.Itoa(int(*b)) }
func (*byteLimit) Type() string     { return "N" }

func (b *byteLimit) Set(s string) error {
	n, err := strconv.Atoi(s)
	if err != nil || n < 1 || n > largestMaxBytes {
		return errors.New("use a number of bytes from 1 to " + strconv.Itoa(largestMaxBytes))
	}
	*b = byteLimit(n)
	return nil
}

// An age is a positive duration, which may also be given in days.
type age time.Duration

func (*age) Type() string { return "age" }

func (a *age) String() string {
	if *a == 0 { // so that --help shows no default
		return ""
	}
	return time.Duration(*a).String()
}

func (a *age) Set(s string) error {
	unit := time.Duration(1)
	if days, ok := strings.CutSuffix(s, "d"); ok && strings.Trim(days, "0123456789.") == "" {
		s, unit = days+"h", 24
	}
	d, err := time.ParseDuration(s)
	if err != nil || d <= 0 || d > math.MaxInt64/unit {
		return errors.New("use an age such as 90s, 15m, 2h or 7d")
	}
	*a = age(d * unit)
	return nil
}

// A rateLimit is a number of messages a second. Zero is no limit.
type rateLimit float64

func (p *rateLimit) String() string { return strconv.FormatFloat(float64(*p), 'g', -1, 64) }
func (*rateLimit) Type() string     { return "N" }

func (p *rateLimit) Set(s string) error {
	n, err := strconv.ParseFloat(s, 64)
	if err != nil || n < 0 || math.IsNaN(n) || math.IsInf(n, 0) {
		return errors.New("use a number of messages a second, such as 100 or 0.5")
	}
	*p = rateLimit(n)
	return nil
}

// limiter returns a function that waits until the next message is allowed, or its context ends.
func (p *rateLimit) limiter() func(context.Context) error {
	if *p == 0 {
		return context.Context.Err
	}
	// 10 ms of burst make up for timers that fire late.
	limiter := rate.NewLimiter(rate.Limit(*p), 1+int(min(*p/100, 1e6)))
	return func(ctx context.Context) error {
		select { // Wait would also fail ahead of a deadline
		case <-time.After(limiter.Reserve().Delay()):
		case <-ctx.Done():
		}
		return ctx.Err()
	}
}

// A point is a stream.Point as a flag.
type point struct{ stream.Point }

func (*point) Type() string         { return "point" }
func (p *point) Set(s string) error { return p.UnmarshalText([]byte(s)) }
