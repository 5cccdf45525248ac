-- name: CreateOrder :one
INSERT INTO orders (id, cents) VALUES ($1, $2) RETURNING *;

-- name: CreateInvoice :one
INSERT INTO invoices (order_id, cents) VALUES ($1, $2) RETURNING *;
