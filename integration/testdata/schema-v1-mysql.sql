CREATE TABLE IF NOT EXISTS ackq_schema (version integer PRIMARY KEY) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS ackq_inbox (
  consumer   varbinary(1025) NOT NULL,
  id         varbinary(255) NOT NULL,
  handled_at bigint NOT NULL,
  PRIMARY KEY (consumer, id),
  KEY ackq_inbox_age (consumer, handled_at),
  CONSTRAINT ackq_inbox_name_has_at_most_1024_bytes CHECK (length(consumer) <= 1024)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS ackq_outbox (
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
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS ackq_offsets (
  group_name varbinary(1025) NOT NULL,
  stream     varbinary(1025) NOT NULL,
  settled    bigint NOT NULL,
  PRIMARY KEY (group_name, stream),
  CONSTRAINT ackq_offsets_names_have_at_most_1024_bytes CHECK (length(group_name) <= 1024 AND length(stream) <= 1024)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

INSERT INTO ackq_schema (version) VALUES (1) ON DUPLICATE KEY UPDATE version = version;

-- Rows. The test replaces the routing key.
INSERT INTO ackq_inbox VALUES ('payments', x'6d2d31', 1700000000000);
INSERT INTO ackq_outbox (order_key, message, body, created_at)
  VALUES (x'6b', '{"id":"m-2","routing_key":"QUEUE","headers":{"n":{"int32":7}}}', x'6869', 1700000000000);
INSERT INTO ackq_offsets VALUES ('billing', 'orders-0', 41);
