# The spine carries 400 Gbps between two groups. Each leaf can get 1.2 Tbps more from optical circuits.
hosts:
  gpu[01-12]: {}
switches:
  leaf[1-3]: {}
  spine1: {}
ocs:
  ocs1: {switching_time: 200ms, link_up_time: 2s}
links:
  - {a: "gpu[01-04]", b: leaf1, speed: 400Gbps}
  - {a: "gpu[05-08]", b: leaf2, speed: 400Gbps}
  - {a: "gpu[09-12]", b: leaf3, speed: 400Gbps}
  - {a: "leaf[1-3]", b: spine1, speed: 400Gbps}
  - {a: "leaf[1-3]", b: ocs1, speed: 400Gbps, count: 3}
groups:
  A: gpu[01-04]
  B: gpu[05-08]
  C: gpu[09-12]
