package streamproto

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// balancerTries is how often an address is dialled that may be a load balancer. One that
// picks among 5 nodes at random misses a given one in 3% of such searches.
const balancerTries = 16

// maxKnownNodes bounds what is remembered of a load balancer whose nodes keep being replaced.
const maxKnownNodes = 32

// briefDial is a short wait for a login. One that a load balancer fails within it is tried again at once.
const briefDial = time.Second

// A Cluster is the addresses that the user has given. Each may be a node or a load balancer.
type Cluster struct {
	Nodes []Node
	turn  atomic.Uint32 // spreads the connections over Nodes

	mu      sync.Mutex
	leadsTo map[string][]string // by address of Nodes, the nodes that it has led to, as advertised
}

// record notes where an address has led. One search alone often misses that it is a load balancer.
func (cl *Cluster) record(address, advertised string) {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	if cl.leadsTo == nil {
		cl.leadsTo = map[string][]string{}
	}
	if known := cl.leadsTo[address]; !slices.Contains(known, advertised) {
		cl.leadsTo[address] = append(known[max(0, len(known)-maxKnownNodes+1):], advertised)
	}
}

// anyLeads reports whether f holds for the nodes that one of these addresses has led to.
func (cl *Cluster) anyLeads(addresses []Node, f func(advertised []string) bool) bool {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	return slices.ContainsFunc(addresses, func(n Node) bool { return f(cl.leadsTo[n.Address]) })
}

func (cl *Cluster) hasBalancer(addresses ...Node) bool {
	return cl.anyLeads(addresses, func(advertised []string) bool { return len(advertised) > 1 })
}

func (cl *Cluster) hasReached(node string) bool {
	return cl.anyLeads(cl.Nodes, func(advertised []string) bool { return slices.Contains(advertised, node) })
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
	s := search{cluster: cl, ctx: ctx, opts: opts, accept: accept, failures: map[string]error{}}
	given := slices.Concat(cl.Nodes[first:], cl.Nodes[:first])

	// Advertised addresses come late. From behind a load balancer they often time out.
	given = s.tryEach(s.tryEach(given))
	if !cl.hasBalancer(given...) {
		s.tryAdvertised(cl.Nodes[first])
	}
	for try := 2; try < balancerTries && (cl.hasBalancer(given...) || len(s.suitable) > 0); try++ {
		given = s.tryEach(given)
	}
	s.tryAdvertised(cl.Nodes[first])
	if s.found != nil {
		return s.found, nil
	}
	return nil, errors.Join(ctx.Err(), s.err())
}

// A search is the state of one call of Find.
type search struct {
	cluster *Cluster
	ctx     context.Context
	opts    Options
	accept  func(*Conn) error

	found    *Conn
	failures map[string]error // by address
	suitable []string
}

func (s *search) over() bool { return s.found != nil || s.ctx.Err() != nil }

// tryEach dials addresses of the Cluster, and returns those that are worth another try.
func (s *search) tryEach(nodes []Node) (again []Node) {
	for _, n := range nodes {
		if s.over() {
			return nil
		}
		began := time.Now()
		c, err := Dial(s.ctx, n, s.opts)
		if err == nil {
			if s.cluster.record(n.Address, c.Advertised); s.offer(n, c) {
				again = append(again, n)
			}
			continue
		}
		// A load balancer may have picked a node that is down.
		if s.failures[n.Address] = err; s.cluster.hasBalancer(n) && time.Since(began) < briefDial && !errors.As(err, new(Code)) {
			again = append(again, n)
		}
	}
	return again
}

// offer passes c to accept, and reports whether it was the wrong node.
func (s *search) offer(n Node, c *Conn) (isWrong bool) {
	keep := context.AfterFunc(s.ctx, c.Close)
	err := s.accept(c)
	if keep() && err == nil {
		s.found = c
		return false
	}
	c.Close()
	s.failures[n.Address] = cmp.Or(s.ctx.Err(), err)
	var wrong *WrongNodeError
	if isWrong = errors.As(err, &wrong); isWrong {
		s.suitable = wrong.Nodes
	}
	return isWrong
}

// tryAdvertised dials the suitable nodes that it has not dialled yet, with the settings of like.
func (s *search) tryAdvertised(like Node) {
	for _, like.Address = range s.suitable {
		if _, tried := s.failures[like.Address]; tried || s.over() {
			continue
		}
		if c, err := s.dialAdvertised(like); err != nil {
			s.failures[like.Address] = err
		} else {
			s.offer(like, c)
		}
	}
}

// dialAdvertised waits only briefly for a node that the Cluster's own addresses have led to.
// Such a node is most likely down, and another is about to take its place.
func (s *search) dialAdvertised(n Node) (*Conn, error) {
	if !s.cluster.hasReached(n.Address) {
		return Dial(s.ctx, n, s.opts)
	}
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	defer time.AfterFunc(max(briefDial, s.opts.Timeout/10), cancel).Stop()
	c, err := Dial(ctx, n, s.opts)
	if err != nil && ctx.Err() != nil {
		return nil, ErrSilent
	}
	return c, err
}

func (s *search) err() error {
	var errs []error
	for _, address := range slices.Sorted(maps.Keys(s.failures)) {
		errs = append(errs, fmt.Errorf("stream plugin at %s: %w", address, s.failures[address]))
	}
	return errors.Join(errs...)
}
