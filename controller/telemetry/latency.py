"""Latencies as a histogram that adds up. Its buckets are 4.4% wide, so a percentile is within 2.2%."""

from __future__ import annotations

import numpy as np

from controller.model.arrays import Floats, Ints

_BUCKETS_PER_DOUBLING = 16
BUCKETS = 32 * _BUCKETS_PER_DOUBLING


def bucket_of(latency_us: Floats) -> Ints:
    """Bucket 0 is a latency of 0, and bucket 1 is centred on 1 us."""
    scaled = np.log2(np.maximum(latency_us, 0.5), dtype=np.float32) * _BUCKETS_PER_DOUBLING + 1.5
    buckets: Ints = scaled.clip(0, BUCKETS - 1).astype(np.int64)
    return buckets


def percentile_ns(buckets: Ints, samples: Floats, fraction: float) -> int:
    """Of a histogram in bucket order."""
    running = samples.cumsum()
    bucket = int(buckets[running.searchsorted(fraction * running[-1])])
    return round(1000 * 2 ** ((bucket - 1) / _BUCKETS_PER_DOUBLING)) if bucket else 0
