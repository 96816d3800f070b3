hosts:
  gpu[1-2]: {}
  other[1-3]: {}
switches:
  leaf[1-3]: {}
  spine1: {}
links:
  - {a: "gpu1,other1", b: leaf1, speed: 400Gbps}
  - {a: "gpu2,other2", b: leaf2, speed: 400Gbps}
  - {a: other3, b: leaf3, speed: 400Gbps}
  - {a: "leaf[1-3]", b: spine1, speed: 400Gbps}
scale: 80000
