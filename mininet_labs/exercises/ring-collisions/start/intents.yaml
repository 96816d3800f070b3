intents:
  - name: all-reduce
    collective: ring
    hosts: gpu[1-6]
    bandwidth: 360Gbps
    duration: 1h
