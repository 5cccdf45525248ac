package rig

import (
	"errors"
	"net"
	"strings"
	"testing"
)

func TestBadDatabaseURLNamesTheVariableAndHidesThePassword(t *testing.T) {
	const form = "is not of the form"
	addr := hangingUpServer(t)
	for _, c := range []struct {
		name      string
		kind      DatabaseKind
		url, want string
	}{
		{"no scheme", PostgreSQL, "ackq:hunter@ADDR", form},
		{"no host", PostgreSQL, "postgres://ackq:hunter@/db", form},
		{"password in place of the port", PostgreSQL, "postgres://ackq:hunter", form},
		{"keywords", PostgreSQL, "user=ackq password=hunter", form},
		{"driver's DSN", MySQL, "ackq:hunter@tcp(ADDR)/", form},
		{"bad escape", MariaDB, "mysql://ackq:%hunter@ADDR", form},
		// Each of these three parses, with the start of the password as the port.
		{"slash in the password", PostgreSQL, "postgres://ADDR/hunter@ADDR", form},
		{"question mark in the password", PgBouncer, "postgres://ADDR?hunter@ADDR", form},
		{"hash in the password", MySQL, "mysql://ADDR#hunter@ADDR", form},
		{"MySQL's scheme", PgBouncer, "mysql://ackq:hunter@ADDR", "must start with postgres://"},
		{"PostgreSQL's scheme", MariaDB, "postgres://ackq:hunter@ADDR", "must start with mysql://"},
		{"reserved parameter", PostgreSQL, "postgres://ackq:hunter@ADDR?search_path=x", "parameter search_path"},
		{"bad setting", PostgreSQL, "postgres://ackq@ADDR?password=hunter&sslmode=x", "pgx does not accept"},
		{"any parameter", MySQL, "mysql://ackq:hunter@ADDR?tls=true", "must have no parameters"},
		// pgx's error quotes the user, whose name is often the password too.
		{"no answer", PostgreSQL, "postgres://hunter:hunter@ADDR", "connect to"},
		{"no answer, password as a parameter", PgBouncer, "postgres://hunter@ADDR?password=hunter", "connect to"},
		{"no answer from MySQL", MySQL, "mysql://ackq:hunter@ADDR", "connect to"},
		{"escaped at sign in the database", PostgreSQL, "postgres://ackq:hunter@ADDR/a%40b", "connect to"},
	} {
		t.Run(c.name, func(t *testing.T) {
			variable := "ACKQ_TEST_" + strings.ToUpper(string(c.kind)) + "_URL"
			t.Setenv(variable, strings.ReplaceAll(c.url, "ADDR", addr))
			_, err := findDatabase(c.kind)
			if err == nil || errors.Is(err, errUnavailable) {
				t.Fatalf("got %v, want an error that fails the test", err)
			}
			if text := err.Error(); !strings.Contains(text, variable) || !strings.Contains(text, c.want) {
				t.Errorf("got %q, want %s and %q in it", text, variable, c.want)
			}
			if strings.Contains(err.Error(), "hunter") {
				t.Errorf("the password is in %q", err)
			}
		})
	}
}

// hangingUpServer returns the address of a server that closes each connection at once.
func hangingUpServer(t *testing.T) string {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, "listen", err)
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			_ = conn.Close()
		}
	}()
	return l.Addr().String()
}
