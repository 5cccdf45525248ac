// Package rig runs the broker under test and gives scenarios the means to
// disturb it and to look at it without going through ackq.
//
// The environment chooses the broker:
//
//	ACKQ_TEST_URL         use this broker instead of starting one; "embedded" is ackqtest's, and "embedded-4.3" the same as RabbitMQ 4.3
//	ACKQ_TEST_CTL         with ACKQ_TEST_URL, a command that runs rabbitmqctl on it; split on spaces, no shell
//	ACKQ_TEST_STREAM_URL  with ACKQ_TEST_URL, the rabbitmq-stream:// URL of the same broker
//	ACKQ_TEST_MANAGEMENT_URL  with ACKQ_TEST_URL, the http:// URL of its management API
//	ACKQ_TEST_OAUTH_KEY   with ACKQ_TEST_URL, the HS256 key "ackq" of its OAuth plugin, whose resource server is "rabbitmq"
//	ACKQ_TEST_IMAGE       the image that Docker starts otherwise; rabbitmq:4 by default
//	ACKQ_TEST_REQUIRE     1 fails without Docker, and turns a missing capability from a skip into a failure
//
// It also chooses each database server. KIND is POSTGRES, PGBOUNCER, MARIADB or
// MYSQL, and the first of these that is set wins:
//
//	ACKQ_TEST_KIND_URL    use this server: postgres://user:password@host:port/database, or mysql://user:password@host:port
//	ACKQ_TEST_KIND_IMAGE  the image that Docker starts
//	ACKQ_TEST_KIND        the directory of the server's programs, or a list like PATH
//
// With none of them, the rig uses programs on PATH or in Debian's directories, or
// else the official image. PgBouncer has none. For ACKQ_TEST_DATABASES, see Wanted.
//
// The user in a URL must be allowed to do anything. A PgBouncer given by URL must
// pool by transaction and pass on any database name ("*" in [databases]). One in
// Docker needs the host's network. An image needs sh, a user 65534, and the
// server's programs on PATH; its entry point is not used.
//
// A method that needs something the broker lacks skips the test, with the
// reason. Like t.Fatal, anything here that takes a testing.TB belongs on the
// test's own goroutine. Scenarios may call t.Parallel unless they use Kill or
// Alarm, which disturb the whole broker. Beside other scenarios, one call to the
// broker can take 3 s, so none may depend on a faster answer.
package rig

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/server"
)

// A backend is a running broker. Each further thing that it can do is an
// optional interface, declared beside the Rig methods that need it.
type backend interface {
	fmt.Stringer
	url() string
	stop() error
}

// Rig is the broker under test. Parallel tests may share it.
type Rig struct {
	backend backend
	require bool
	version string
	// vhostURL, which In sets, replaces the backend's URL.
	vhostURL string

	mu    sync.Mutex
	admin *amqp.Connection
}

// Start starts or finds the broker that the environment asks for. When there is
// no Docker to start one with, and none is required, it uses the embedded one.
func Start() (*Rig, error) {
	r := &Rig{require: os.Getenv("ACKQ_TEST_REQUIRE") == "1"}
	b, err := startBackend()
	if errors.Is(err, errNoDocker) && !r.require {
		b, err = startEmbedded(server.V42)
	}
	if err != nil {
		return nil, err
	}
	if _, ok := b.(*embedded); ok && r.require {
		return nil, errors.Join(errors.New("ACKQ_TEST_REQUIRE asks for a real broker"), b.stop())
	}
	r.backend = b
	conn, err := r.adminConn()
	if err != nil {
		return nil, errors.Join(fmt.Errorf("connect to %v: %w", b, err), b.stop())
	}
	r.version, _ = conn.Properties["version"].(string)
	return r, nil
}

func startBackend() (backend, error) {
	if url := os.Getenv("ACKQ_TEST_URL"); url == "embedded" {
		return startEmbedded(server.V42)
	} else if url == "embedded-4.3" {
		return startEmbedded(server.V43)
	} else if url != "" {
		return useExternal(url, strings.Fields(os.Getenv("ACKQ_TEST_CTL"))), nil
	}
	return startContainer(os.Getenv("ACKQ_TEST_IMAGE"))
}

// Stop closes the rig's connection and removes the broker, if the rig started it.
func (r *Rig) Stop() error {
	r.closeAdmin()
	return r.backend.stop()
}

// String says which broker is under test.
func (r *Rig) String() string {
	return fmt.Sprintf("%v, version %s", r.backend, r.version)
}

// URL returns the broker's URL, with credentials that may do anything. It stays
// the same across Kill and Start.
func (r *Rig) URL(t testing.TB) string {
	t.Helper()
	// go test caches a result unless the test itself reads what it depends on.
	_, _ = os.Getenv("ACKQ_TEST_URL"), os.Getenv("ACKQ_TEST_IMAGE")
	return r.url()
}

func (r *Rig) url() string { return cmp.Or(r.vhostURL, r.backend.url()) }

// Version returns the version that the server reports, such as "4.2.5".
func (r *Rig) Version(t testing.TB) string {
	t.Helper()
	return r.version
}

// AtLeast reports whether the server's version is major.minor or later.
func (r *Rig) AtLeast(t testing.TB, major, minor int) bool {
	t.Helper()
	var gotMajor, gotMinor int
	if _, err := fmt.Sscanf(r.Version(t), "%d.%d", &gotMajor, &gotMinor); err != nil {
		t.Fatalf("server version %q: %v", r.version, err)
	}
	return gotMajor > major || gotMajor == major && gotMinor >= minor
}

// need returns the backend as capability C, or ends the test for lack of it.
func need[C any](t testing.TB, r *Rig, what string) C {
	t.Helper()
	capability, ok := r.backend.(C)
	if !ok {
		if r.require {
			t.Fatalf("ACKQ_TEST_REQUIRE is set, but %v cannot %s", r.backend, what)
		}
		t.Skipf("%v cannot %s", r.backend, what)
	}
	return capability
}
