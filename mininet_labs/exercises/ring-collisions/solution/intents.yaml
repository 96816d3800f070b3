intents:
  - name: all-reduce
    collective: ring
    hosts: gpu1,gpu4,gpu2,gpu5,gpu3,gpu6
    bandwidth: 360Gbps
    duration: 1h
