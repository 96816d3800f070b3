# For a quiet fabric, where the job may book no more than a quarter of each NIC.
intents:
  - name: quiet
    among: gpu[1-4]
    bandwidth: 25%
    limit: booked
    duration: 10m
