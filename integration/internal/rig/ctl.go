package rig

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

type controller interface {
	ctl(args ...string) (string, error)
}

// Ctl runs rabbitmqctl on the broker and returns its output, trimmed. A call
// takes about a second.
func (r *Rig) Ctl(t testing.TB, args ...string) string {
	t.Helper()
	out, err := need[controller](t, r, "run rabbitmqctl without ACKQ_TEST_CTL").ctl(args...)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

// AddUser adds a user with a new name, no tags and no permissions, and deletes
// it when the test ends.
func (r *Rig) AddUser(t testing.TB, password string) (name string) {
	t.Helper()
	name = uniqueName(t)
	r.Ctl(t, "add_user", "--", name, password)
	t.Cleanup(func() { r.Ctl(t, "delete_user", name) })
	return name
}

// AddVhost adds a vhost in which URL's user may do anything, and deletes it when
// the test ends. Further arguments go to rabbitmqctl add_vhost.
func (r *Rig) AddVhost(t testing.TB, name string, args ...string) {
	t.Helper()
	uri, err := amqp.ParseURI(r.URL(t))
	must(t, "parse the broker's URL", err)
	// add_vhost succeeds on one that exists, which the cleanup would then destroy.
	for _, vhost := range strings.Split(r.Ctl(t, "list_vhosts", "--silent"), "\n") {
		if vhost == name {
			t.Fatalf("vhost %q exists already", name)
		}
	}
	r.Ctl(t, append([]string{"add_vhost", name}, args...)...)
	t.Cleanup(func() { r.Ctl(t, "delete_vhost", name) })
	r.SetPermissions(t, name, uri.Username, ".*", ".*", ".*")
}

// SetPermissions sets a user's permissions in a vhost. Each is a regular expression of
// names: ".*" allows all, and "^$" none.
func (r *Rig) SetPermissions(t testing.TB, vhost, user, configure, write, read string) {
	t.Helper()
	r.Ctl(t, "set_permissions", "-p", vhost, user, configure, write, read)
}

// Vhost returns the vhost that URL names.
func (r *Rig) Vhost(t testing.TB) string {
	t.Helper()
	uri, err := amqp.ParseURI(r.URL(t))
	must(t, "parse the broker's URL", err)
	return uri.Vhost
}

// URLFor returns the broker's URL for another login and vhost, escaped.
func (r *Rig) URLFor(t testing.TB, user, password, vhost string) string {
	t.Helper()
	base := r.URL(t)
	if e, ok := r.backend.(*embedded); ok {
		base = e.urlOf(vhost)
	}
	return editURL(t, base, func(u *url.URL) {
		u.User = url.UserPassword(user, password)
		u.Path, u.RawPath = "/"+vhost, "/"+url.PathEscape(vhost)
	})
}

func editURL(t testing.TB, raw string, edit func(*url.URL)) string {
	t.Helper()
	u, err := url.Parse(raw)
	must(t, "parse the broker's URL", err)
	edit(u)
	return u.String()
}

// rabbitmqctl runs that program on a node. A backend that embeds it is a
// controller and an alarmer.
type rabbitmqctl func(ctx context.Context, args []string) (output string, err error)

func (run rabbitmqctl) ctl(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	defer cancel()
	out, err := run(ctx, args)
	if err != nil {
		return "", fmt.Errorf("rabbitmqctl %s: %w\n%s", strings.Join(args, " "), err, out)
	}
	return strings.TrimSpace(out), nil
}
