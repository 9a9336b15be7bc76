# A small shop: who bought what, and when.
time_zone: UTC
dimensions:
  - name: customer
    key:
      - {name: customer_id}
    attributes:
      - {name: name, scd: 1}                     # overwritten on every version
      - {name: city, scd: 2}                     # a change starts a new version
      - {name: joined, scd: 0, type: date}       # never changes
    special_members:
      - {surrogate_key: -2, label: Walk-in, matches: [WALK-IN]}
  - name: product
    key:
      - {name: sku, ignore: [case]}
    attributes:
      - {name: title, scd: 1}
      - {name: price, scd: 2, type: decimal}
  - name: day
    calendar: {from: 2020-01-01, to: 2039-12-31}
facts:
  - name: sales
    id: [order_id]
    event_time: sold_at
    references:
      - {column: customer_key, dimension: customer, from: [customer_id]}
      - {column: product_key, dimension: product, from: [sku]}
      - {column: day_key, dimension: day, from: [sold_at]}
