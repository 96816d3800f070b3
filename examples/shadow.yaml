# A controller's configuration, for `weft serve --config`: it watches a fabric, and writes to no device.
topology: sonic.yaml
shadow: true
prometheus:
  url: http://127.0.0.1:9090
  exporter: node_exporter
