hosts:
  gpu[1-6]: {}
switches:
  leaf[1-3]: {}
  spine1: {}
ocs:
  ocs1: {switching_time: 200ms, link_up_time: 1s}
links:
  - {a: "gpu[1-2]", b: leaf1, speed: 1.6Tbps}
  - {a: "gpu[3-4]", b: leaf2, speed: 1.6Tbps}
  - {a: "gpu[5-6]", b: leaf3, speed: 1.6Tbps}
  - {a: "leaf[1-3]", b: spine1, speed: 400Gbps}
  - {a: "leaf[1-3]", b: ocs1, speed: 1Tbps, count: 2}
groups:
  A: gpu[1-2]
  B: gpu[3-4]
  C: gpu[5-6]
scale: 200000
