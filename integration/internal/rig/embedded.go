package rig

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/ackq/ackq/internal/server"
)

// embedded is ackqtest's broker, inside the test process. That broker has one vhost, so each
// further vhost is a separate broker, on another port.
type embedded struct {
	version server.Version

	mu     sync.Mutex
	vhosts map[string]*embeddedVhost
}

type embeddedVhost struct {
	*server.Server
	listener net.Listener
}

var _ interface {
	backend
	alarmer
	fastTimeouts
	fastDeadLetters
	policySetter
	vhostMaker
} = &embedded{}

func startEmbedded(v server.Version) (backend, error) {
	e := &embedded{version: v, vhosts: map[string]*embeddedVhost{}}
	return e, e.addVhost("/")
}

func (*embedded) String() string { return "the embedded broker" }
func (e *embedded) url() string  { return e.urlOf("/") }

func (*embedded) deadLetterRetry() time.Duration { return time.Second }

// urlOf returns the URL of the port that has a vhost, or else of the first.
func (e *embedded) urlOf(vhost string) string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return fmt.Sprintf("amqp://%s:%s@%v/", server.User, server.Password, cmp.Or(e.vhosts[vhost], e.vhosts["/"]).listener.Addr())
}

func (e *embedded) each(f func(*embeddedVhost)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, v := range e.vhosts {
		f(v)
	}
}

func (e *embedded) in(vhost string, f func(*embeddedVhost) error) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	v := e.vhosts[vhost]
	if v == nil {
		return fmt.Errorf("there is no vhost %q", vhost)
	}
	return f(v)
}

func (e *embedded) stop() error {
	e.each((*embeddedVhost).stop)
	return nil
}

func (v *embeddedVhost) stop() {
	_ = v.listener.Close()
	v.Close()
}

func (e *embedded) addVhost(name string) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.vhosts[name] != nil {
		return errors.New("it exists already")
	}
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	v := &embeddedVhost{server.NewVhost(name), l}
	v.SetVersion(e.version)
	v.SetDeadLetterRetry(e.deadLetterRetry())
	v.Serve(l)
	e.vhosts[name] = v
	return nil
}

func (e *embedded) deleteVhost(name string) error {
	return e.in(name, func(v *embeddedVhost) error {
		v.stop()
		delete(e.vhosts, name)
		return nil
	})
}

func (e *embedded) setPolicy(vhost string, p Policy) error {
	return e.in(vhost, func(v *embeddedVhost) error { return v.SetPolicy(server.Policy(p)) })
}

func (e *embedded) clearPolicy(vhost string, p Policy) error {
	return e.in(vhost, func(v *embeddedVhost) error {
		v.ClearPolicy(p.Name, p.Operator)
		return nil
	})
}

func (e *embedded) raiseAlarm() (func() error, error) {
	e.each(func(v *embeddedVhost) { v.BlockPublishers(true) })
	return func() error {
		e.each(func(v *embeddedVhost) { v.BlockPublishers(false) })
		return nil
	}, nil
}

func (*embedded) channelTick() time.Duration { return 0 }

// SkipIfEmbedded skips the test on the embedded broker, for the reason given.
func (r *Rig) SkipIfEmbedded(t testing.TB, reason string) {
	t.Helper()
	if _, ok := r.backend.(*embedded); ok {
		t.Skipf("%v will not do: %s", r.backend, reason)
	}
}
