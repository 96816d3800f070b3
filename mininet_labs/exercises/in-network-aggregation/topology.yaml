hosts:
  gpu[1-4]: {}
  server: {}
switches:
  leaf[1-2]: {}
  spine1: {}
links:
  - {a: "gpu[1-4]", b: leaf1, speed: 400Gbps}
  - {a: server, b: leaf2, speed: 400Gbps}
  - {a: "leaf[1-2]", b: spine1, speed: 400Gbps}
scale: 10000
