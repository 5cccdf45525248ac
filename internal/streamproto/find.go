package streamproto

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
)

// balancerTries is how often an address is dialled that may be a load balancer. One that
// picks among 5 nodes at random misses a given one in 3% of such searches.
const balancerTries = 16

// A Cluster is the addresses that the user has given. Each may be a node or a load balancer.
type Cluster struct {
	Nodes []Node
	turn  atomic.Uint32 // spreads the connections over Nodes
}

// A WrongNodeError means that a node cannot do what was asked, and says which can.
type WrongNodeError struct {
	Why   string
	Nodes []string // as advertised
}

// Error implements error.
func (e *WrongNodeError) Error() string { return e.Why }

// Find returns a connection that accept has returned nil for. accept returns a *WrongNodeError for a node
// that does not suit. Find then tries the other addresses, and those that the suitable nodes advertise.
// It makes a bounded number of tries. The error has the latest failure at each address.
func (cl *Cluster) Find(ctx context.Context, opts Options, accept func(*Conn) error) (*Conn, error) {
	first := int(cl.turn.Add(1)-1) % len(cl.Nodes)
	s := search{ctx: ctx, opts: opts, accept: accept, failures: map[string]error{}, reached: map[string]string{}}
	given := slices.Concat(cl.Nodes[first:], cl.Nodes[:first])

	// Advertised addresses come late. From behind a load balancer they often time out.
	given = s.tryEach(s.tryEach(given))
	if !s.balanced {
		s.tryAdvertised(cl.Nodes[first])
	}
	for try := 2; try < balancerTries && (s.balanced || len(s.suitable) > 0); try++ {
		given = s.tryEach(given)
	}
	s.tryAdvertised(cl.Nodes[first])
	if s.found != nil {
		return s.found, nil
	}
	return nil, cmp.Or(ctx.Err(), s.err())
}

// A search is the state of one call of Find.
type search struct {
	ctx    context.Context
	opts   Options
	accept func(*Conn) error

	found    *Conn
	failures map[string]error  // by address
	reached  map[string]string // by address, the node that it led to last
	balanced bool              // an address has led to two nodes
	suitable []string
}

// tryEach returns the nodes that have answered, and so are worth another try.
func (s *search) tryEach(nodes []Node) (again []Node) {
	for _, n := range nodes {
		if s.found != nil || s.ctx.Err() != nil {
			return nil
		}
		var wrong *WrongNodeError
		err := s.try(n)
		if s.failures[n.Address] = err; errors.As(err, &wrong) {
			again, s.suitable = append(again, n), wrong.Nodes
		}
	}
	return again
}

func (s *search) try(n Node) error {
	c, err := Dial(s.ctx, n, s.opts)
	if err != nil {
		return err
	}
	before, seen := s.reached[n.Address]
	s.reached[n.Address], s.balanced = c.Advertised, s.balanced || seen && before != c.Advertised
	keep := context.AfterFunc(s.ctx, c.Close)
	if err = s.accept(c); !keep() || err != nil {
		c.Close()
		return cmp.Or(s.ctx.Err(), err)
	}
	s.found = c
	return nil
}

// tryAdvertised dials the suitable nodes that it has not dialled yet, with the settings of like.
func (s *search) tryAdvertised(like Node) {
	for _, like.Address = range s.suitable {
		if _, tried := s.failures[like.Address]; !tried {
			s.tryEach([]Node{like})
		}
	}
}

func (s *search) err() error {
	var errs []error
	for _, address := range slices.Sorted(maps.Keys(s.failures)) {
		errs = append(errs, fmt.Errorf("stream plugin at %s: %w", address, s.failures[address]))
	}
	return errors.Join(errs...)
}
