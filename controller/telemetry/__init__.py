"""Turns what switches count and report into figures, evidence and findings. No sockets, SQL or clock.

counter samples ─► Sampler ───┐               ┌─► matrix, links, evidence, verdicts (any span)
                              ├─► Monitor ─► Period
INT reports ─► Collector ─────┘       └─► detectors ─► findings
"""
