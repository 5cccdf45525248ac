package main

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"
)

func TestMySQLAddresses(t *testing.T) {
	for address, want := range map[string]string{
		"mysql://app:pw@db:3307/shop":                       "app pw tcp db:3307 shop",
		"MariaDB://app@db/shop/":                            "app  tcp db:3306 shop",
		"mysql://db/shop":                                   "  tcp db:3306 shop",
		"mysql://a%3Ab:p%2F%23@w@[::1]/my%2Fshop":           "a:b p/#@w tcp [::1]:3306 my/shop",
		"mysql://app:p%40w@tcp(db:3307)/shop?tls=true":      "app p@w tcp db:3307 shop",
		"mysql://app:pw@db/shop?loc=Etc/UTC":                "app pw tcp db:3306 shop",
		"app:p@/:?#%(w://@tcp(db)/shop?parseTime=true&":     "app p@/:?#%(w:// tcp db:3306 shop",
		"app:pw@unix(/run/my.sock)/shop?charset=utf8mb4":    "app pw unix /run/my.sock shop",
		"app:pw@/shop?allowNativePasswords=true":            "app pw tcp 127.0.0.1:3306 shop",
		"tcp(db:3307)/shop?sql_mode=%27ANSI%27&timeout=90s": "  tcp db:3307 shop",
	} {
		cfg, err := mysqlConfig(address)
		if err != nil {
			t.Errorf("%s %v", address, err)
		} else if got := strings.Join([]string{cfg.User, cfg.Passwd, cfg.Net, cfg.Addr, cfg.DBName}, " "); got != want {
			t.Errorf("%s is %q, want %q", address, got, want)
		}
	}
}

func TestBadMySQLAddressesAreExplainedAndNotQuoted(t *testing.T) {
	for address, want := range map[string]string{
		"mysql://app:1/s3cret@db/shop": "percent-encode", "mysql://app:1#s3cret@db/shop": "percent-encode", "mysql://app:s3cret%zz@db/shop": "percent-encode",
		"mysql://app:s3cret/shop": "not of the form", "mysql://app:s3cret@/shop": "not of the form", "mysql://app:s3cret@a,b/shop": "not of the form",
		"mysql://app:s3cret@db": "names no database", "app:s3cret@tcp(db)/": "names no database",
		"app:s3/s3cret@tcp(db)": "not of the form", "app:s3cret@tcp(db/shop": "not of the form", "app:a@/s3cret?s3cret@tcp(db)": "not of the form",
		"app@tcp(db)/s3cret%zz": "%25", "app@tcp(db)/shop?s3cret": "name=value", "app@tcp(db)/shop?strict=true": "strict",
		"mysql://db/shop?Password=s3cret": "before the host", "mysql://db/shop?user=app": "before the host",
		"app@tcp(db)/shop?tls=s3cret": "tls=true", "mysql://db/shop?ssl-mode=REQUIRED": "tls=true", "app@tcp(db)/shop?timeout=s3cret": "setting timeout",
	} {
		if _, err := mysqlConfig(address); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: got %v, want %q", address, err, want)
		}
	}
	refused := fmt.Errorf("ping: %w", &mysql.MySQLError{Number: 1045, Message: "Access denied for user 'app;s3cret'"})
	if err := explainMySQLLogin(refused); strings.Contains(err.Error(), "s3cret") {
		t.Error(err)
	}
}

func TestTheMySQLDriverLogsThroughTheCommand(t *testing.T) {
	s := newScene(t)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	s.must(err)
	defer func() { _ = l.Close() }()
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			_ = conn.Close()
		}
	}()
	s.ackq("outbox", "status", "--database=app:s3cret@tcp("+l.Addr().String()+")/shop").exits(exitUnavailable).says("driver=mysql", "check that the database is up")
}

func TestAMisplacedDatabaseURLIsNotShown(t *testing.T) {
	s := newScene(t)
	for _, address := range []string{"mysql://app:s3cret@db/shop", "app:s3cret@tcp(db)/shop", "app:s3cret://s3cret@tcp(db)/shop"} {
		s.ackq("status", address).exits(exitUsage).says("--database")
		for _, args := range [][]string{{"outbox", address}, {"outbox", "show", address}, {"outbox", "list", "--limit", address}} {
			if said := s.ackq(args...).exits(exitUsage).stderr.String(); strings.Contains(said, "s3cret") {
				t.Errorf("for %q it said %s", args, said)
			}
		}
	}
}
