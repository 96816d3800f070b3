hosts:
  gpu[1-6]: {}
switches:
  leaf[1-2]: {}
  spine[1-3]: {}
links:
  - {a: "gpu[1-3]", b: leaf1, speed: 400Gbps}
  - {a: "gpu[4-6]", b: leaf2, speed: 400Gbps}
  - {a: "leaf[1-2]", b: "spine[1-3]", speed: 400Gbps}
scale: 200000
