intents:
  - name: training
    between: [gpu1, gpu2]
    bandwidth: 200Gbps
    duration: 2h
    protect: true
