CREATE TABLE IF NOT EXISTS ackq_schema (version integer PRIMARY KEY);

CREATE TABLE IF NOT EXISTS ackq_inbox (
  consumer   text NOT NULL,
  id         bytea NOT NULL,
  handled_at bigint NOT NULL,
  PRIMARY KEY (consumer, id)
);

CREATE INDEX IF NOT EXISTS ackq_inbox_age ON ackq_inbox (consumer, handled_at);

CREATE TABLE IF NOT EXISTS ackq_outbox (
  seq        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  order_key  bytea,
  message    text NOT NULL,
  body       bytea NOT NULL,
  created_at bigint NOT NULL,
  held_until bigint NOT NULL DEFAULT 0,
  attempts   integer NOT NULL DEFAULT 0,
  error      text
);

CREATE INDEX IF NOT EXISTS ackq_outbox_held ON ackq_outbox (held_until) WHERE held_until > 0;

CREATE TABLE IF NOT EXISTS ackq_offsets (
  group_name text NOT NULL,
  stream     text NOT NULL,
  settled    bigint NOT NULL,
  PRIMARY KEY (group_name, stream)
);

INSERT INTO ackq_schema (version) VALUES (1) ON CONFLICT DO NOTHING;

-- Rows. The test replaces the routing key.
INSERT INTO ackq_inbox VALUES ('payments', '\x6d2d31', 1700000000000);
INSERT INTO ackq_outbox (order_key, message, body, created_at)
  VALUES ('\x6b', '{"id":"m-2","routing_key":"QUEUE","headers":{"n":{"int32":7}}}', '\x6869', 1700000000000);
INSERT INTO ackq_offsets VALUES ('billing', 'orders-0', 41);
