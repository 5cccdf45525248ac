package rig

import (
	"cmp"
	"net/http"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Policy is a RabbitMQ policy or operator policy.
type Policy struct {
	Name       string // a new one by default
	Pattern    string // a regular expression of names
	ApplyTo    string // "queues" by default; or "quorum_queues", "classic_queues", "streams", "exchanges", "all"
	Priority   int
	Operator   bool
	Definition map[string]any
}

// A policySetter has policies. It gets them with Name and ApplyTo filled in.
type policySetter interface {
	setPolicy(vhost string, p Policy) error
	clearPolicy(vhost string, p Policy) error
}

// A vhostMaker adds vhosts in which the user of its URL may do anything.
type vhostMaker interface {
	addVhost(name string) error
	deleteVhost(name string) error
}

// SetPolicy sets a policy, or replaces the one of that name, and removes it when
// the test ends. Outside OwnVhost, its pattern must match only the test's names.
func (r *Rig) SetPolicy(t testing.TB, vhost string, p Policy) {
	t.Helper()
	p.Name, p.ApplyTo = cmp.Or(p.Name, uniqueName(t)), cmp.Or(p.ApplyTo, "queues")
	setter := backendOrManagement[policySetter](t, r)
	must(t, "set policy "+p.Name, changePolicy(setter.setPolicy, vhost, p))
	t.Cleanup(func() { must(t, "remove policy "+p.Name, changePolicy(setter.clearPolicy, vhost, p)) })
}

var policyChange sync.Mutex

// changePolicy makes one change at a time. For each, RabbitMQ reads the vhost's policies, and
// then applies them to all its queues. So a slow one could apply an old list to another test's queue.
func changePolicy(change func(string, Policy) error, vhost string, p Policy) error {
	policyChange.Lock()
	defer policyChange.Unlock()
	return change(vhost, p)
}

// OwnVhost adds a vhost that no other test uses, so that a policy on ".*" is safe
// there. When the test ends it deletes the vhost, with all that is in it.
func (r *Rig) OwnVhost(t testing.TB) (vhost, amqpURL string) {
	t.Helper()
	vhost = uniqueName(t)
	maker := backendOrManagement[vhostMaker](t, r)
	must(t, "add vhost "+vhost, maker.addVhost(vhost))
	t.Cleanup(func() { must(t, "delete vhost "+vhost, maker.deleteVhost(vhost)) })
	return vhost, r.urlIn(t, vhost)
}

// InVhost returns a rig for the same broker whose URL, and so whose Declare, Fill,
// Ready and the like, are in another vhost. Use the first rig for Kill and Stop.
func (r *Rig) InVhost(t testing.TB, vhost string) *Rig {
	t.Helper()
	in := &Rig{backend: r.backend, require: r.require, version: r.version, vhostURL: r.urlIn(t, vhost)}
	t.Cleanup(in.closeAdmin)
	return in
}

func (r *Rig) urlIn(t testing.TB, vhost string) string {
	t.Helper()
	uri, err := amqp.ParseURI(r.URL(t))
	must(t, "parse the broker's URL", err)
	return r.URLFor(t, uri.Username, uri.Password, vhost)
}

// backendOrManagement returns the backend if it has capability C itself, and otherwise its management API.
func backendOrManagement[C any](t testing.TB, r *Rig) C {
	t.Helper()
	if own, ok := r.backend.(C); ok {
		return own
	}
	return any(r.management(t)).(C)
}

func (p Policy) resource() string {
	if p.Operator {
		return "operator-policies"
	}
	return "policies"
}

func (m management) setPolicy(vhost string, p Policy) error {
	body := map[string]any{"pattern": p.Pattern, "apply-to": p.ApplyTo, "priority": p.Priority, "definition": p.Definition}
	_, err := m.call(http.MethodPut, body, p.resource(), vhost, p.Name)
	return err
}

func (m management) clearPolicy(vhost string, p Policy) error {
	_, err := m.call(http.MethodDelete, nil, p.resource(), vhost, p.Name)
	return err
}

func (m management) addVhost(name string) error {
	if _, err := m.call(http.MethodPut, struct{}{}, "vhosts", name); err != nil {
		return err
	}
	all := map[string]string{"configure": ".*", "write": ".*", "read": ".*"}
	_, err := m.call(http.MethodPut, all, "permissions", name, m.user)
	return err
}

func (m management) deleteVhost(name string) error {
	_, err := m.call(http.MethodDelete, nil, "vhosts", name)
	return err
}
