# For leaf-spine.yaml, whose spines carry 1.6 Tbps each way:
#   weft plan --topology examples/leaf-spine.yaml examples/intents.yaml
intents:
  - name: train-1
    between: [A, "gpu[09-16]"]
    bandwidth: 1.6Tbps
    start: 2031-03-01T10:00:00Z
    duration: 2h
    max_latency: 5us
  - name: ring-1
    collective: ring
    hosts: gpu[01-16]
    bandwidth: 100Gbps
    start: 2031-03-01T12:00:00Z
    duration: 30m
  - name: checkpoint
    from: gpu[01-04]
    to: rack=r2
    bytes: 3TB
    deadline: 1m
    start: 2031-03-01T12:30:00Z
    end: 2031-03-01T12:35:00Z
  - name: finetune
    among: gpu[01-16]
    bandwidth: max
    start: 2031-03-01T13:00:00Z
    duration: 1h
