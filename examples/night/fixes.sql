-- The next day: a typing error is corrected, a missing customer is entered, and a move is dated
-- back to before one of yesterday's orders.
UPDATE orders SET customer_id = 'C18', updated_at = '2024-03-02 08:10Z' WHERE order_id = 1003;
INSERT INTO customers VALUES ('C99', 'Mei Tanaka', 'Stavanger', '2024-03-02 08:30Z');
UPDATE customers SET city = 'Bergen', updated_at = '2024-03-01 12:00Z' WHERE customer_id = 'C17';
