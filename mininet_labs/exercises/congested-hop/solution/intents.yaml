intents:
  - name: job
    between: [gpu1, gpu2]
    bandwidth: 4Gbps
    duration: 1h
    sample_every: 4
