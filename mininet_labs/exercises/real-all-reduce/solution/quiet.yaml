intents:
  - name: quiet
    among: gpu[1-4]
    bandwidth: 25%
    duration: 10m
