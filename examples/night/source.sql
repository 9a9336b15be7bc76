-- The shop's own database, as the first night finds it.
CREATE TABLE customers (
  customer_id text PRIMARY KEY,
  name text,
  city text,
  updated_at timestamptz NOT NULL
);
CREATE TABLE orders (
  order_id bigint PRIMARY KEY,
  sold_at timestamptz NOT NULL,
  customer_id text,
  amount numeric(10, 2),
  updated_at timestamptz NOT NULL
);

INSERT INTO customers VALUES
  ('C17', 'Ada Berg', 'Oslo', '2024-01-05 09:00Z'),
  ('C18', 'Jonas Lind', 'Tromsø', '2024-02-11 14:30Z');
INSERT INTO orders VALUES
  (1001, '2024-03-01 10:05Z', 'C17', 9.00, '2024-03-01 10:05Z'),
  (1002, '2024-03-01 16:40Z', 'C17', 12.00, '2024-03-01 16:40Z'),
  (1003, '2024-03-01 17:02Z', 'c18', 39.90, '2024-03-01 17:02Z'),
  (1004, '2024-03-01 18:15Z', 'C99', 13.50, '2024-03-01 18:15Z'),
  (1005, '2024-03-01 18:20Z', 'TEST', 0.00, '2024-03-01 18:20Z');
