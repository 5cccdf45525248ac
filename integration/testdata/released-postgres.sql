-- A database that the first release wrote: the output of pg_dump --inserts, without its settings and its schema's name.
-- The test replaces the routing key.

CREATE TABLE ackq_inbox (
    consumer text NOT NULL,
    id bytea NOT NULL,
    handled_at bigint NOT NULL
);
CREATE TABLE ackq_offsets (
    group_name text NOT NULL,
    stream text NOT NULL,
    settled bigint NOT NULL
);
CREATE TABLE ackq_outbox (
    seq bigint NOT NULL,
    order_key bytea,
    message text NOT NULL,
    body bytea NOT NULL,
    created_at bigint NOT NULL,
    held_until bigint DEFAULT 0 NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    error text
);
ALTER TABLE ackq_outbox ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME ackq_outbox_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE ackq_schema (
    version integer NOT NULL
);
INSERT INTO ackq_inbox VALUES ('payments', '\x6d2d31', 1798845585553);
INSERT INTO ackq_inbox VALUES ('payments', '\x00ff', 1798845585561);
INSERT INTO ackq_inbox VALUES ('payments', '\x7368613235363a30313834666139636533313465336437396466656363383134323634613435346134653564663438613834643836313532303739646261353736633566313661', 1798845585561);
INSERT INTO ackq_offsets VALUES ('billing', 'orders-0', 41);
INSERT INTO ackq_offsets VALUES ('billing', 'orders-1', -1);
INSERT INTO ackq_outbox OVERRIDING SYSTEM VALUE VALUES (1, '\x00ff', '{"id":"set aside","routing_key":"QUEUE"}', '\x', 1798845585554, 1798845586560, 1, 'publisher: no queue for the message: nothing is bound to exchange "" for key "QUEUE"; declare the queue or its binding');
INSERT INTO ackq_outbox OVERRIDING SYSTEM VALUE VALUES (2, '\x00ff', '{"id":"\u0000''; --","routing_key":"QUEUE","content_type":"a/b","content_encoding":"e","correlation_id":"c","reply_to":"r","type":"t","app_id":"zoë","timestamp":"2023-11-14T22:13:20Z","priority":3,"ttl_ms":3600000,"transient":true,"headers":{"b":{"bytes":"/g=="},"m":{"table":{"l":["\u0000",{"float64":1.5}]}},"n":{"int64":"9223372036854775807"},"small":{"int16":1}}}', '\x00ff', 1798845585561, 0, 0, NULL);
INSERT INTO ackq_outbox OVERRIDING SYSTEM VALUE VALUES (3, NULL, '{"id":"no key","routing_key":"QUEUE"}', '\x', 1798845585561, 0, 0, NULL);
INSERT INTO ackq_schema VALUES (1);
SELECT pg_catalog.setval('ackq_outbox_seq_seq', 3, true);
ALTER TABLE ONLY ackq_inbox
    ADD CONSTRAINT ackq_inbox_pkey PRIMARY KEY (consumer, id);
ALTER TABLE ONLY ackq_offsets
    ADD CONSTRAINT ackq_offsets_pkey PRIMARY KEY (group_name, stream);
ALTER TABLE ONLY ackq_outbox
    ADD CONSTRAINT ackq_outbox_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY ackq_schema
    ADD CONSTRAINT ackq_schema_pkey PRIMARY KEY (version);
CREATE INDEX ackq_inbox_age ON ackq_inbox USING btree (consumer, handled_at);
CREATE INDEX ackq_outbox_held ON ackq_outbox USING btree (held_until) WHERE (held_until > 0);
