package transact

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// A Dialect is a kind of database.
type Dialect int

// The dialects. MySQL is also that of MariaDB.
const (
	PostgreSQL Dialect = iota
	SQLite
	MySQL
)

// lockClass is "ackq" as a number: the first key of PostgreSQL's advisory locks.
const lockClass = "1633905521"

// These fill in the words in braces. A statement that differs by more is in sql_mysql.go.
var (
	forPostgreSQL = strings.NewReplacer(
		"{bytes}", "bytea", "{serial}", "bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
		"{now}", "(date_part('epoch', statement_timestamp()) * 1000)::bigint",
		"{in $1}", "= ANY (translate($1, '[]', '{}')::bigint[])",
		"{row}", "ctid", "{among}", "= ANY (ARRAY", "{/among}", ")", "{skip}", "FOR UPDATE SKIP LOCKED",
		"{key}", "order_key", "{size}", "length(body)", "{by seq}", "", "{by due}", "",
		"{or ignore}", "ON CONFLICT DO NOTHING",
		"{limit idle}", "set_config('idle_in_transaction_session_timeout', '10s', true)")
	forSQLite = strings.NewReplacer(
		"{bytes}", "blob", "{serial}", "integer PRIMARY KEY AUTOINCREMENT",
		"{now}", "CAST((julianday('now') - 2440587.5) * 86400000 AS integer)",
		"{in $1}", "IN (SELECT value FROM json_each($1))",
		"{row}", "rowid", "{among}", "IN ", "{/among}", "", "{skip}", "",
		"{key}", "order_key", "{size}", "length(body)", "{by seq}", "", "{by due}", "",
		"{or ignore}", "ON CONFLICT DO NOTHING", "{limit idle}", "1")
	forMySQL = strings.NewReplacer(
		// Not UNIX_TIMESTAMP(NOW(3)), which is wrong for an hour when a time zone's clocks go back.
		"{now}", "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01 00:00:00', UTC_TIMESTAMP(3)) DIV 1000)",
		"{among}", "IN ", "{/among}", "", "{skip}", "FOR UPDATE SKIP LOCKED",
		// A subquery that gives blobs would run once for each row.
		"{key}", "SHA2(order_key, 256)", "{size}", "body_size",
		// Another plan would scan more rows, and {skip} would lock them.
		"{by seq}", "FORCE INDEX (PRIMARY)", "{by due}", "FORCE INDEX (ackq_scheduled_due)",
		"{or ignore}", "ON DUPLICATE KEY UPDATE version = version", "{limit idle}", "1")
)

func (d Dialect) expand(statement string) string {
	switch d {
	case SQLite:
		return forSQLite.Replace(statement)
	case MySQL:
		return forMySQL.Replace(statement)
	}
	return forPostgreSQL.Replace(statement)
}

var parameter = regexp.MustCompile(`\$\d`)

// bind gives a statement and its arguments the form that the dialect's drivers take.
// MySQL has no numbered parameters, and gets a list as a query with the column n.
func (d Dialect) bind(statement string, args []any) (string, []any) {
	if d != MySQL {
		return statement, args
	}
	var inOrder []any
	statement = parameter.ReplaceAllStringFunc(statement, func(name string) string {
		n, _ := strconv.Atoi(name[1:])
		if list, ok := args[n-1].(seqList); ok {
			return "SELECT " + strings.ReplaceAll(strings.Trim(fmt.Sprint([]int64(list)), "[]"), " ", " AS n UNION ALL SELECT ") + " AS n"
		}
		inOrder = append(inOrder, args[n-1])
		return "?"
	})
	return statement, inOrder
}
