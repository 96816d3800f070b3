# A fabric for watching a guarantee hold. All three pairs of groups share leaf1's two uplinks.
hosts:
  gpu[01-12]: {}
switches:
  leaf[1-3]: {}
  spine[1-2]: {}
links:
  - {a: "gpu[01-06]", b: leaf1, speed: 1.6Tbps}
  - {a: "gpu[07-11]", b: leaf2, speed: 1.6Tbps}
  - {a: gpu12, b: leaf3, speed: 1.6Tbps}
  - {a: "leaf[1-3]", b: "spine[1-2]", speed: 1.6Tbps}
groups:
  A: gpu[01-02]
  B: gpu[07-08]
  # D spans two leaves, so C can overload the links down to one of them by aiming at one host.
  C: gpu[03-04]
  D: gpu[09,12]
  E: gpu[05-06]
  F: gpu[10-11]
