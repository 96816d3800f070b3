# Two racks of eight 400G hosts. The spines carry half of what a rack can send.
hosts:
  gpu[01-08]: {labels: {rack: r1}}
  gpu[09-16]: {labels: {rack: r2}}
switches:
  leaf[1-2]: {}
  spine[1-4]: {}
links:
  - {a: "gpu[01-08]", b: leaf1, speed: 400Gbps}
  - {a: "gpu[09-16]", b: leaf2, speed: 400Gbps}
  - {a: "leaf[1-2]", b: "spine[1-4]", speed: 400Gbps, latency: 100ns}
groups:
  A: gpu[01-08]
  B: gpu[09-16]
