intents:
  - name: busy
    among: gpu[1-4]
    bandwidth: 95%
    duration: 10m
