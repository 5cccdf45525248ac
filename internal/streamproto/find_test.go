package streamproto

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"
)

// A fakeAddress counts how often it is dialled.
type fakeAddress struct {
	net.Listener
	dials atomic.Int32
}

func listen(t *testing.T, serve func(conn net.Conn, turn int)) *fakeAddress {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	a := &fakeAddress{Listener: listener}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			context.AfterFunc(t.Context(), func() { _ = conn.Close() })
			go serve(conn, int(a.dials.Add(1))-1)
		}
	}()
	return a
}

func (a *fakeAddress) String() string { return a.Addr().String() }

func silent(t *testing.T) *fakeAddress { return listen(t, func(net.Conn, int) {}) }

// leadingTo leads to each of nodes in turn, and from then on to the last. An empty one is down.
func leadingTo(t *testing.T, nodes ...string) *fakeAddress {
	return listen(t, func(conn net.Conn, turn int) { serveLogin(conn, nodes[min(turn, len(nodes)-1)]) })
}

func serveLogin(conn net.Conn, advertised string) {
	defer func() { _ = conn.Close() }()
	host, port, err := net.SplitHostPort(advertised)
	for size := uint32(0); err == nil && binary.Read(conn, binary.BigEndian, &size) == nil; {
		cmd := make(Command, size)
		if _, err = io.ReadFull(conn, cmd); err != nil {
			return
		}
		switch ok := request(cmd.key() + Response).uint16(uint16(codeOK)); cmd.key() {
		case keyProperties, keyMechanisms:
			_, err = conn.Write(ok.appendFrame(nil))
		case keyAuthenticate:
			_, err = conn.Write(begin(keyTune).uint32(0).uint32(0).appendFrame(ok.appendFrame(nil)))
		case keyOpen:
			_, err = conn.Write(ok.uint32(2).string("advertised_host").string(host).string("advertised_port").string(port).appendFrame(nil))
		}
	}
}

func clusterAt(a *fakeAddress) *Cluster {
	login := func(context.Context) (user, password string, err error) { return "", "", nil }
	return &Cluster{Nodes: []Node{{Address: a.String(), Login: login}}}
}

// find looks for one of the wanted nodes.
func find(t *testing.T, cl *Cluster, wanted ...string) error {
	conn, err := cl.Find(t.Context(), Options{Timeout: 10 * time.Second, Lifetime: t.Context()}, func(c *Conn) error {
		if !slices.Contains(wanted, c.Advertised) {
			return &WrongNodeError{Why: "wrong node", Nodes: wanted}
		}
		return nil
	})
	if err == nil {
		conn.Close()
	}
	return err
}

func TestFindRemembersALoadBalancer(t *testing.T) {
	const a, b = "a:1", "b:1"
	c := silent(t)
	cl := clusterAt(leadingTo(t, a, b, a, a, c.String()))
	if err := errors.Join(find(t, cl, a), find(t, cl, b), find(t, cl, c.String())); err != nil || c.dials.Load() > 0 {
		t.Errorf("got %v, after %d dials of the advertised address", err, c.dials.Load())
	}
}

func TestFindGoesOnWhenALoadBalancerPicksANodeThatIsDown(t *testing.T) {
	const a, b, down = "a:1", "b:1", ""
	c := silent(t)
	if err := find(t, clusterAt(leadingTo(t, a, b, down, down, c.String())), c.String()); err != nil || c.dials.Load() > 0 {
		t.Errorf("got %v, after %d dials of the advertised address", err, c.dials.Load())
	}
}

func TestFindDialsANodeThatIsDownOnce(t *testing.T) {
	down := leadingTo(t, "")
	if err := find(t, clusterAt(down)); err == nil || down.dials.Load() != 1 {
		t.Errorf("got %v, after %d dials", err, down.dials.Load())
	}
}

func TestFindWaitsBrieflyForANodeThatItHasReachedAnotherWay(t *testing.T) {
	gone := silent(t).String()
	cl := clusterAt(leadingTo(t, gone, "a:1"))
	if err := find(t, cl, gone); err != nil {
		t.Fatal(err)
	}
	began := time.Now()
	if err := find(t, cl, gone); !errors.Is(err, ErrSilent) || time.Since(began) >= 10*time.Second {
		t.Errorf("got %v, after %v", err, time.Since(began))
	}
}

func TestFindDialsAnAdvertisedAddress(t *testing.T) {
	b := listen(t, func(conn net.Conn, _ int) { serveLogin(conn, conn.LocalAddr().String()) }).String()
	a := leadingTo(t, "a:1")
	if err := find(t, clusterAt(a), b); err != nil || a.dials.Load() > 2 {
		t.Errorf("got %v, after %d dials of the wrong node", err, a.dials.Load())
	}
}
