hosts:
  gpu[1-4]: {}
  backup[1-2]: {}
switches:
  leaf[1-2]: {}
  spine1: {}
links:
  - {a: "gpu[1-2],backup1", b: leaf1, speed: 3.2Tbps}
  - {a: "gpu[3-4],backup2", b: leaf2, speed: 3.2Tbps}
  - {a: "leaf[1-2]", b: spine1, speed: 2Tbps}
groups:
  A: gpu[1-2]
  B: gpu[3-4]
scale: 200000
