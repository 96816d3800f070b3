hosts:
  gpu[1-4]: {}
  backup[1-2]: {}
switches:
  leaf[1-2]: {}
  spine[1-2]: {}
links:
  - {a: "gpu[1-2]", b: leaf1, speed: 400Gbps}
  - {a: "gpu[3-4]", b: leaf2, speed: 400Gbps}
  - {a: backup1, b: leaf1, speed: 1Tbps}
  - {a: backup2, b: leaf2, speed: 1Tbps}
  - {a: "leaf[1-2]", b: "spine[1-2]", speed: 400Gbps}
scale: 40000
