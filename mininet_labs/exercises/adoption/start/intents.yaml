intents:
  - {name: first, between: [gpu1, gpu3], bandwidth: 320Gbps, duration: 2h}
  - {name: second, between: [gpu2, gpu4], bandwidth: 320Gbps, duration: 2h}
