package rig

import (
	"database/sql"
	"fmt"
	"net/url"
	"slices"
	"syscall"

	"github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib" // the driver "pgx"
)

// A databaseSpec says how to run and use one kind of server, whichever runner runs it.
type databaseSpec struct {
	plan        func(site) plan
	crashSignal syscall.Signal
	image       string       // the official one, if there is one
	behind      DatabaseKind // the server that this one passes its queries to
	// keepsRoot leaves the server with the tests' user, even root. MySQL is
	// often unpacked in a home directory, which other users cannot read.
	keepsRoot bool

	url   func(addr, password string) string // of a server that the rig starts
	adopt func(*url.URL) error               // checks and completes the URL of one that it does not
	open  func(url.URL) (*sql.DB, error)
	// create and drop are the statements for a place for tables, and dsn leads to that place.
	create, drop string
	dsn          func(server url.URL, name string) string
}

// A site is where one server runs.
type site struct {
	dir        string // an empty directory that the server may write to
	host, port string // to listen on
	password   string
	behindPort string // on 127.0.0.1
}

// A plan is what a runner does at a site.
type plan struct {
	files map[string]string // to put in the directory first
	init  []string          // runs once, if there is one
	serve []string
}

var databaseSpecs = map[DatabaseKind]*databaseSpec{
	PostgreSQL: {
		plan: postgresPlan, image: "postgres:17",
		// An immediate shutdown. SIGKILL would leave the server's other processes running.
		crashSignal: syscall.SIGQUIT,
		url:         postgresURL, adopt: adoptPostgres, open: openPostgres,
		create: "CREATE SCHEMA %s", drop: "DROP SCHEMA %s CASCADE",
		dsn: func(u url.URL, name string) string { return u.String() + "&search_path=" + name },
	},
	PgBouncer: {
		plan: pgbouncerPlan, crashSignal: syscall.SIGKILL, behind: PostgreSQL,
		url: postgresURL, adopt: adoptPostgres, open: openPostgres,
		// PgBouncer refuses search_path, and keeps connections open after its clients have left.
		create: "CREATE DATABASE %s", drop: "DROP DATABASE %s WITH (FORCE)",
		dsn: func(u url.URL, name string) string {
			u.Path = "/" + name
			return u.String()
		},
	},
	MariaDB: {
		plan: mariadbPlan, image: "mariadb:11.4", crashSignal: syscall.SIGKILL,
		url: mysqlURL, adopt: adoptMySQL, open: openMySQL,
		create: "CREATE DATABASE %s", drop: "DROP DATABASE %s", dsn: mysqlDSN,
	},
	MySQL: {
		plan: mysqlPlan, image: "mysql:8.4", crashSignal: syscall.SIGKILL, keepsRoot: true,
		url: mysqlURL, adopt: adoptMySQL, open: openMySQL,
		create: "CREATE DATABASE %s", drop: "DROP DATABASE %s", dsn: mysqlDSN,
	},
}

func postgresPlan(s site) plan {
	data := s.dir + "/data"
	return plan{
		// initdb trusts only loopback, and Docker forwards connections from another address.
		files: map[string]string{"hba.conf": "host all all all trust\n"},
		init:  []string{"initdb", "-D", data, "-U", "ackq", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync"},
		serve: []string{
			"postgres", "-D", data, "-h", s.host, "-p", s.port, "-k", "", "-N", "500",
			"-c", "shared_buffers=32MB", "-c", "hba_file=" + s.dir + "/hba.conf",
		},
	}
}

func pgbouncerPlan(s site) plan {
	const config = `[databases]
* = host=127.0.0.1 port=%s user=ackq

[pgbouncer]
listen_addr = %s
listen_port = %s
unix_socket_dir =
auth_type = any
pool_mode = transaction
max_client_conn = 500
default_pool_size = 100
; Each test has a pool of its own, which must give its connections back.
server_idle_timeout = 5
; The default would refuse clients for 15 s after a crash.
server_login_retry = 0
log_connections = 0
log_disconnections = 0
`
	return plan{
		files: map[string]string{"pgbouncer.ini": fmt.Sprintf(config, s.behindPort, s.host, s.port)},
		serve: []string{"pgbouncer", s.dir + "/pgbouncer.ini"},
	}
}

func mariadbPlan(s site) plan {
	storage := append(mysqlStorage(s), "--innodb-log-file-size=16M")
	return plan{
		files: mysqlFiles(s),
		init:  slices.Concat([]string{"mariadb-install-db"}, storage, []string{"--skip-test-db", "--skip-name-resolve"}),
		serve: slices.Concat([]string{"mariadbd"}, storage, mysqlServing(s), []string{
			"--skip-ssl", "--key-buffer-size=1M", "--aria-pagecache-buffer-size=8M",
		}),
	}
}

func mysqlPlan(s site) plan {
	common := slices.Concat([]string{"mysqld"}, mysqlStorage(s), []string{
		"--user=root", // lets root run it; for any other user it is only a warning
		"--innodb-redo-log-capacity=16M", "--performance-schema=OFF", "--secure-file-priv=NULL",
		"--auto-generate-certs=OFF", "--sha256-password-auto-generate-rsa-keys=OFF",
		// These are MySQL's defaults, but conda-forge's build has utf8mb3.
		"--character-set-server=utf8mb4", "--collation-server=utf8mb4_0900_ai_ci",
	})
	return plan{
		files: mysqlFiles(s),
		init:  slices.Concat(common, []string{"--initialize-insecure", "--innodb-doublewrite=OFF", "--innodb-flush-log-at-trx-commit=0"}),
		serve: slices.Concat(common, mysqlServing(s), []string{"--mysqlx=OFF", "--tls-version="}),
	}
}

// mysqlStorage sets tmpdir because a server that starts deletes the temporary tables that it finds there.
func mysqlStorage(s site) []string {
	return []string{"--no-defaults", "--datadir=" + s.dir + "/data", "--tmpdir=" + s.dir, "--innodb-buffer-pool-size=32M"}
}

func mysqlServing(s site) []string {
	return []string{
		"--bind-address=" + s.host, "--port=" + s.port, "--socket=" + s.dir + "/socket", "--pid-file=" + s.dir + "/pid",
		"--max-connections=500", "--init-file=" + s.dir + "/user.sql",
		"--skip-name-resolve", // so root@localhost, which has no password, cannot come in over TCP
	}
}

func mysqlFiles(s site) map[string]string {
	return map[string]string{"user.sql": "CREATE USER IF NOT EXISTS ackq IDENTIFIED BY '" + s.password + "';\n" +
		"GRANT ALL ON *.* TO ackq WITH GRANT OPTION;\n"}
}

func postgresURL(addr, _ string) string {
	return "postgres://ackq@" + addr + "/postgres?sslmode=disable"
}

func openPostgres(u url.URL) (*sql.DB, error) { return sql.Open("pgx", u.String()) }

func mysqlURL(addr, password string) string { return "mysql://ackq:" + password + "@" + addr }

func mysqlDSN(u url.URL, name string) string {
	password, _ := u.User.Password()
	return fmt.Sprintf("%s:%s@tcp(%s)/%s", u.User.Username(), password, u.Host, name)
}

func openMySQL(u url.URL) (*sql.DB, error) {
	config, err := mysql.ParseDSN(mysqlDSN(u, ""))
	if err != nil {
		return nil, err
	}
	config.Logger = &mysql.NopLogger{} // it would print each attempt to reach a server that is starting
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}
