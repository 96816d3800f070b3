# All that the packet switches can carry.
intents:
  - name: training
    between: [A, B]
    bandwidth: 400Gbps
    duration: 2h
    circuits: never
