apiVersion: 1
providers:
  - name: dimkey
    type: file
    options:
      path: /etc/grafana/dashboards
