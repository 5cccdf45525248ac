package rig

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// useExternalDatabase checks a server that somebody else runs. No error here
// quotes the address or a parser's message about it, which could hold the password.
func useExternalDatabase(kind DatabaseKind, address string) (*Database, error) {
	variable := kind.variable("_URL")
	u, err := url.Parse(address)
	// An unescaped / ? or # in a password moves the rest of it out of the user's part.
	if err != nil || u.Hostname() == "" || u.Fragment != "" || strings.Contains(u.EscapedPath()+u.RawQuery, "@") {
		return nil, fmt.Errorf("%s is not of the form scheme://user:password@host:port, with special characters escaped", variable)
	}
	d := &Database{kind: kind, spec: databaseSpecs[kind], url: u}
	if err := d.spec.adopt(u); err != nil {
		return nil, fmt.Errorf("%s %w", variable, err)
	}
	if err := d.exec(pingTimeout, "SELECT 1"); err != nil {
		return nil, fmt.Errorf("connect to the server at %s: %w", variable, err)
	}
	return d, nil
}

func (d *Database) external() bool { return d.runner == nil }

func adoptPostgres(u *url.URL) error {
	if u.Scheme != "postgres" && u.Scheme != "postgresql" {
		return errors.New("must start with postgres://")
	}
	// Each of these would defeat Addr, Empty, or a test that sets it.
	for _, name := range []string{"host", "port", "dbname", "database", "search_path", "default_query_exec_mode"} {
		if u.Query().Has(name) {
			return fmt.Errorf("must not have the parameter %s", name)
		}
	}
	u.Host = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "5432"))
	u.RawQuery = cmp.Or(u.RawQuery, "application_name=ackq-test") // callers append "&name=value"
	if _, err := pgx.ParseConfig(u.String()); err != nil {
		return errors.New("has a setting that pgx does not accept")
	}
	return nil
}

func adoptMySQL(u *url.URL) error {
	if u.Scheme != "mysql" && u.Scheme != "mariadb" {
		return errors.New("must start with mysql:// or mariadb://")
	}
	if u.RawQuery != "" {
		return errors.New("must have no parameters")
	}
	u.Host = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "3306"))
	return nil
}

// hidePassword does not wrap err, so that nothing can unwrap the password.
func (d *Database) hidePassword(err error) error {
	if err == nil {
		return nil
	}
	password, _ := d.url.User.Password()
	text := err.Error()
	for _, secret := range slices.Concat([]string{password}, d.url.Query()["password"]) {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "xxxxx")
		}
	}
	return errors.New(text)
}
