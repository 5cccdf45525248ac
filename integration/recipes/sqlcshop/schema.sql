CREATE TABLE orders (
    id    text PRIMARY KEY,
    cents bigint NOT NULL
);

CREATE TABLE invoices (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    order_id text NOT NULL,
    cents    bigint NOT NULL
);
