package transact

const innoDB = " ENGINE = InnoDB ROW_FORMAT = DYNAMIC"

// mysqlMigrations are the migrations for MySQL and MariaDB, and as much a stored format.
//
// No column has a collation, which would make "a", "A" and "a " the same. A name's column has one byte more than its
// check allows, so that a long name is refused even where sql_mode would cut it. Each statement commits by itself.
var mysqlMigrations = [][]string{{
	`CREATE TABLE IF NOT EXISTS ackq_inbox (
  consumer   varbinary(1025) NOT NULL,
  id         varbinary(255) NOT NULL,
  handled_at bigint NOT NULL,
  PRIMARY KEY (consumer, id),
  KEY ackq_inbox_age (consumer, handled_at),
  CONSTRAINT ackq_inbox_name_has_at_most_1024_bytes CHECK (length(consumer) <= 1024)
)` + innoDB,
	`CREATE TABLE IF NOT EXISTS ackq_outbox (
  seq        bigint NOT NULL AUTO_INCREMENT PRIMARY KEY,
  order_key  longblob,
  message    longblob NOT NULL,
  body       longblob NOT NULL,
  created_at bigint NOT NULL,
  held_until bigint NOT NULL DEFAULT 0,
  attempts   integer NOT NULL DEFAULT 0,
  error      longblob,
  body_size  bigint AS (length(body)) STORED,
  KEY ackq_outbox_held (held_until)
)` + innoDB,
	`CREATE TABLE IF NOT EXISTS ackq_offsets (
  group_name varbinary(1025) NOT NULL,
  stream     varbinary(1025) NOT NULL,
  settled    bigint NOT NULL,
  PRIMARY KEY (group_name, stream),
  CONSTRAINT ackq_offsets_names_have_at_most_1024_bytes CHECK (length(group_name) <= 1024 AND length(stream) <= 1024)
)` + innoDB,
}, {
	// With schedule_key as the primary key, a caller and a relay take the locks of a row in the same order.
	`CREATE TABLE IF NOT EXISTS ackq_scheduled (
  seq          bigint NOT NULL AUTO_INCREMENT,
  schedule_key varbinary(255) NOT NULL PRIMARY KEY,
  due_at       bigint NOT NULL,
  order_key    longblob,
  message      longblob NOT NULL,
  body         longblob NOT NULL,
  UNIQUE KEY ackq_scheduled_seq (seq),
  KEY ackq_scheduled_due (due_at, seq)
)` + innoDB,
	`CREATE TABLE IF NOT EXISTS ackq_periodic (
  name      varbinary(200) NOT NULL PRIMARY KEY,
  schedule  longblob NOT NULL,
  since     bigint NOT NULL,
  last_tick bigint NOT NULL
)` + innoDB,
}}
