# Start the controller with `--dashboard 127.0.0.1:7051`, and put a viewer's token in weft.token.
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: weft
    authorization: {credentials_file: weft.token}
    static_configs:
      - targets: ["127.0.0.1:7051"]
