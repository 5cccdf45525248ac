// Package offsettest checks that an [offset.Store] keeps its contract.
package offsettest

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"math"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ackq/ackq/offset"
)

const checkTimeout = time.Minute

// TestStore runs the checks as subtests of t, one after another. Use it with -race.
//
// Each subtest calls open once. It must return a store on the same data every
// time, and close it with the Cleanup of the t that it is given, so that no two
// are open at once. The data need not be empty: the checks use groups with random
// names, and leave their positions behind.
//
// A store whose streams must exist needs the names of two or more. Otherwise
// leave streams out.
func TestStore(t *testing.T, open func(t *testing.T) offset.Store, streams ...string) {
	t.Helper()
	if len(streams) == 0 {
		streams = []string{"orders", "orders-1", "Orders"}
	}
	if len(streams) < 2 || streams[0] == streams[1] {
		t.Fatalf("offsettest: got the streams %q: pass two or more different ones, or none", streams)
	}
	run := func(name, group string, f func(check)) {
		t.Run(name, func(t *testing.T) {
			store := open(t)
			ctx, cancel := context.WithTimeout(t.Context(), checkTimeout)
			defer cancel()
			f(check{t, ctx, store, group, streams})
		})
	}
	run("NotFound", newGroup(), check.notFound)
	run("RoundTrip", newGroup(), check.roundTrip)
	run("LowerOverwrites", newGroup(), check.lowerOverwrites)
	run("GroupsApart", newGroup(), check.groupsApart)
	run("StreamsApart", newGroup(), check.streamsApart)
	run("SeveralStreams", newGroup(), check.severalStreams)
	run("MapUntouched", newGroup(), check.mapUntouched)
	run("EndedContext", newGroup(), check.endedContext)
	run("Concurrent", newGroup(), check.concurrent)

	// The second half needs the first, which -run may have left out.
	group, saved := newGroup(), false
	run("Reopened-save", group, func(c check) { c.save(c.group, c.numbered(-1)); saved = true })
	if saved {
		run("Reopened-load", group, func(c check) { c.want(c.group, c.numbered(-1)) })
	}
}

func newGroup() string { return "offsettest-" + strings.ToLower(rand.Text()[:12]) }

type positions = map[string]int64

// A check is a subtest, with a group that nothing was saved for.
type check struct {
	t       *testing.T
	ctx     context.Context
	store   offset.Store
	group   string
	streams []string
}

func (c check) notFound() {
	c.wantNone(c.group, c.streams[0])
	c.save(c.group, nil)
	c.wantNone(c.group, c.streams[0])
}

// The large values do not fit an int32, a uint32 and a float64.
func (c check) roundTrip() { c.saveInTurn(-1, 0, 1, 1<<31, 1<<32, 1<<53+1, math.MaxInt64) }

func (c check) lowerOverwrites() { c.saveInTurn(100, 7, 7, 0, -1) }

func (c check) groupsApart() {
	// Some databases ignore case unless they are told otherwise.
	groups := []string{c.group, c.group + "-2", strings.ToUpper(c.group)}
	for i, group := range groups {
		c.wantNone(group, c.streams[0])
		c.save(group, positions{c.streams[0]: int64(i)})
	}
	for i, group := range groups {
		c.want(group, positions{c.streams[0]: int64(i)})
	}
}

func (c check) streamsApart() {
	all := c.numbered(10)
	for _, stream := range c.streams {
		c.wantNone(c.group, stream)
		c.save(c.group, positions{stream: all[stream]})
	}
	c.want(c.group, all)
}

func (c check) severalStreams() {
	for _, first := range []int64{10, 20} {
		c.save(c.group, c.numbered(first))
		c.want(c.group, c.numbered(first))
	}
}

func (c check) mapUntouched() {
	given := c.numbered(10)
	c.save(c.group, given)
	if !maps.Equal(given, c.numbered(10)) {
		c.t.Fatalf("Save changed its map from %v to %v", c.numbered(10), given)
	}
	maps.Copy(given, c.numbered(20))
	c.want(c.group, c.numbered(10))
}

func (c check) endedContext() {
	ended, cancel := context.WithCancel(c.ctx)
	cancel()
	// A store with the answer at hand may succeed, but then it must be right.
	c.save(c.group, c.numbered(10))
	_ = c.returns("Load", func() error {
		got, found, err := c.store.Load(ended, c.group, c.streams[0])
		if err == nil && (!found || got != 10) {
			return errors.New("a wrong position and no error")
		}
		return err
	})
	if c.returns("Save", func() error { return c.store.Save(ended, c.group, c.numbered(20)) }) == nil {
		c.want(c.group, c.numbered(20))
	}
	c.save(c.group, c.numbered(30))
	c.want(c.group, c.numbered(30))
}

// concurrent gives each position one writer, so that every Load has one right answer.
func (c check) concurrent() {
	const groups, rounds = 3, 10
	var wg sync.WaitGroup
	for g := range groups {
		group := c.group + "-" + strconv.Itoa(g)
		for stream, last := range c.numbered(int64(100 * (g + 1))) {
			wg.Go(func() {
				for position := last - rounds; position <= last; position++ {
					if err := c.store.Save(c.ctx, group, positions{stream: position}); err != nil {
						c.t.Errorf("Save(%q, %q: %d): %v", group, stream, position, err)
						return
					}
					c.want(group, positions{stream: position})
				}
			})
		}
	}
	wg.Wait()
	for g := range groups {
		c.want(c.group+"-"+strconv.Itoa(g), c.numbered(int64(100*(g+1))))
	}
}

// numbered gives each stream a position of its own, counting up from first.
func (c check) numbered(first int64) positions {
	p := positions{}
	for i, stream := range c.streams {
		p[stream] = first + int64(i)
	}
	return p
}

func (c check) saveInTurn(values ...int64) {
	c.t.Helper()
	for _, position := range values {
		c.save(c.group, positions{c.streams[0]: position})
		c.want(c.group, positions{c.streams[0]: position})
	}
}

func (c check) save(group string, p positions) {
	c.t.Helper()
	if err := c.store.Save(c.ctx, group, p); err != nil {
		c.t.Fatalf("Save(%q, %v): %v", group, p, err)
	}
}

func (c check) want(group string, p positions) {
	c.t.Helper()
	for stream, want := range p {
		if got, found, err := c.store.Load(c.ctx, group, stream); got != want || !found || err != nil {
			c.t.Errorf("Load(%q, %q) = %d, %t, %v; want %d, true, nil", group, stream, got, found, err, want)
		}
	}
}

func (c check) wantNone(group, stream string) {
	c.t.Helper()
	if got, found, err := c.store.Load(c.ctx, group, stream); found || err != nil {
		c.t.Errorf("Load(%q, %q) = %d, %t, %v; want not found and no error, as nothing was saved", group, stream, got, found, err)
	}
}

// returns runs a call whose context has ended.
func (c check) returns(name string, call func() error) error {
	c.t.Helper()
	result := make(chan error, 1)
	go func() { result <- call() }()
	select {
	case err := <-result:
		if err != nil && !errors.Is(err, context.Canceled) {
			c.t.Errorf("%s with a cancelled context: %v; want an error that wraps context.Canceled", name, err)
		}
		return err
	case <-c.ctx.Done():
		c.t.Fatalf("%s did not return although its context had ended", name)
		return nil
	}
}
