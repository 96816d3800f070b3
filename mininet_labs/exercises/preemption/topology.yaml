hosts:
  gpu[1-6]: {}
switches:
  leaf[1-2]: {}
  spine1: {}
links:
  - {a: "gpu[1-3]", b: leaf1, speed: 2Tbps}
  - {a: "gpu[4-6]", b: leaf2, speed: 2Tbps}
  - {a: "leaf[1-2]", b: spine1, speed: 2Tbps}
scale: 200000
