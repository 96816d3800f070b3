hosts:
  gpu[1-4]: {}
  noise[1-4]: {}
switches:
  leaf[1-4]: {}
  spine[1-2]: {}
links:
  - {a: gpu1, b: leaf1, speed: 400Gbps}
  - {a: gpu2, b: leaf2, speed: 400Gbps}
  - {a: gpu3, b: leaf3, speed: 400Gbps}
  - {a: gpu4, b: leaf4, speed: 400Gbps}
  - {a: noise1, b: leaf1, speed: 1Tbps}
  - {a: noise2, b: leaf2, speed: 1Tbps}
  - {a: noise3, b: leaf3, speed: 1Tbps}
  - {a: noise4, b: leaf4, speed: 1Tbps}
  - {a: "leaf[1-4]", b: "spine[1-2]", speed: 400Gbps}
scale: 200000
