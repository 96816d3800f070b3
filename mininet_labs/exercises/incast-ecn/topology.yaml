hosts:
  gpu[1-5]: {}
switches:
  leaf1: {}
links:
  - {a: "gpu[1-5]", b: leaf1, speed: 400Gbps}
scale: 40000
