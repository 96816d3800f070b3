# Goes in /etc/weft. Paths are relative to this file.
topology: fabric.yaml
listen: 127.0.0.1:7050
log_format: json
# To run a standby, give every controller the same PostgreSQL database.
#database: postgresql://weft@db/weft
