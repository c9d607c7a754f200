# Scrapes `lookback run --live --broker HOST:PORT --metrics-port 9400`: the learner, and the join on the next port.
#   prometheus --config.file examples/prometheus.yml --web.listen-address 127.0.0.1:9090
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: lookback
    static_configs:
      - targets: ["127.0.0.1:9400", "127.0.0.1:9401"]
