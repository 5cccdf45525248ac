package rig

import (
	"bytes"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver
)

// A Postgres is a throwaway PostgreSQL server on loopback.
type Postgres struct {
	bin, dir, port string
	server         *exec.Cmd
	log            bytes.Buffer
}

var shared struct {
	sync.Mutex
	*Postgres
}

// SharedPostgres returns the server that tests share, which they must not restart.
func SharedPostgres(t testing.TB) *Postgres {
	t.Helper()
	shared.Lock()
	defer shared.Unlock()
	if shared.Postgres == nil {
		shared.Postgres = startPostgres(t)
	}
	return shared.Postgres
}

// StopPostgres removes the shared server, if there is one.
func StopPostgres() error {
	if shared.Postgres == nil {
		return nil
	}
	return shared.remove()
}

// OwnPostgres returns a server that lasts as long as the test.
func OwnPostgres(t testing.TB) *Postgres {
	t.Helper()
	p := startPostgres(t)
	t.Cleanup(func() { must(t, "remove PostgreSQL", p.remove()) })
	return p
}

func findPostgres() string {
	if dir := os.Getenv("ACKQ_TEST_POSTGRES"); dir != "" {
		return dir
	}
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if path, err := exec.LookPath("initdb"); err == nil {
		found = append(found, path)
	}
	if len(found) == 0 {
		return ""
	}
	return filepath.Dir(found[0])
}

func startPostgres(t testing.TB) *Postgres {
	t.Helper()
	p := &Postgres{bin: findPostgres()}
	if p.bin == "" && os.Getenv("ACKQ_TEST_REQUIRE") == "1" {
		t.Fatal("ACKQ_TEST_REQUIRE is set, but PostgreSQL is not installed")
	} else if p.bin == "" {
		t.Skip("PostgreSQL is not installed; if it is, set ACKQ_TEST_POSTGRES to the directory of initdb")
	}
	ports, err := freePorts(1)
	must(t, "pick a port", err)
	p.port = ports[0]
	p.dir, err = os.MkdirTemp("", "ackq-postgres-")
	must(t, "make a directory", err)
	if out, err := p.command(t, "initdb", "-D", p.dir, "-U", "ackq", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync").CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", errors.Join(err, os.RemoveAll(p.dir)), out)
	}
	p.start(t)
	return p
}

func (p *Postgres) command(t testing.TB, name string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(p.bin, name), args...)
	cmd.Dir = p.dir
	must(t, "give up root", unprivileged(cmd))
	return cmd
}

func (p *Postgres) start(t testing.TB) {
	t.Helper()
	p.server = p.command(t, "postgres", "-D", p.dir, "-h", "127.0.0.1", "-p", p.port, "-k", "", "-N", "300")
	p.server.Stderr = &p.log
	must(t, "start PostgreSQL", p.server.Start())
	if !poll(func() bool { return p.exec("SELECT 1") == nil }) {
		t.Fatalf("PostgreSQL did not come up: %v\n%s", p.remove(), &p.log)
	}
}

// crash is an immediate shutdown: it aborts every transaction, and the next start recovers from the log.
func (p *Postgres) crash() {
	quit(p.server.Process)
	_ = p.server.Wait()
}

// Crash ends the server without a checkpoint, and starts it again.
func (p *Postgres) Crash(t testing.TB) {
	t.Helper()
	p.crash()
	p.start(t)
}

func (p *Postgres) remove() error {
	p.crash()
	return os.RemoveAll(p.dir)
}

func (p *Postgres) url() string {
	return "postgres://ackq@127.0.0.1:" + p.port + "/postgres?sslmode=disable"
}

func (p *Postgres) exec(statement string) error {
	db, err := sql.Open("pgx", p.url())
	if err != nil {
		return err
	}
	_, err = db.Exec(statement)
	return errors.Join(err, db.Close())
}

// Schema makes an empty schema, and returns a URL for the driver "pgx" that uses it.
func (p *Postgres) Schema(t testing.TB) string {
	t.Helper()
	name := "t" + randomSuffix()
	must(t, "create a schema", p.exec("CREATE SCHEMA "+name))
	return fmt.Sprint(p.url(), "&search_path=", name)
}
