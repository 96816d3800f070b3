# Somebody booked this for the job. It is admitted, and the job is still slow.
intents:
  - name: training
    between: [gpu1, gpu2]
    bandwidth: 1.6Tbps
    duration: 2h
