hosts:
  gpu[1-2]: {}
switches:
  leaf[1-2]: {}
  spine[1-3]: {}
links:
  - {a: gpu1, b: leaf1, speed: 400Gbps}
  - {a: gpu2, b: leaf2, speed: 400Gbps}
  - {a: "leaf[1-2]", b: "spine[1-3]", speed: 400Gbps}
scale: 80000
