intents:
  - name: training
    between: [A, B]
    bandwidth: 1.6Tbps
    duration: 2h
    circuits: auto
