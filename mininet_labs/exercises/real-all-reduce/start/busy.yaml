# For a flooded fabric. The textbook says that an all-reduce is a ring.
intents:
  - name: busy
    collective: ring
    hosts: gpu[1-4]
    bandwidth: 95%
    duration: 10m
