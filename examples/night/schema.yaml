dimensions:
  - name: customer
    key:
      - {name: customer_id}
    attributes:
      - {name: name, scd: 1}
      - {name: city, scd: 2}
facts:
  - name: sales
    id: [order_id]
    event_time: sold_at
    references:
      - {column: customer_key, dimension: customer, from: [customer_id]}
