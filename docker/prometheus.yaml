global:
  scrape_interval: 5s
  evaluation_interval: 15s
rule_files: [/etc/prometheus/alerts.yaml]
scrape_configs:
  - job_name: dimkey
    static_configs:
      - targets: ["dimkey:9411"]
