"""The groups in which a training job's ranks talk."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Ints
from intents.errors import InputError
from intents.model import Framework, Job, Parallelism


class RankGroups(NamedTuple):
    """`lowest` gives, for each rank, the lowest rank of its group."""

    parallelism: Parallelism
    lowest: Ints


def groups_of_job(job: Job, gpus: int) -> list[RankGroups]:
    """A dimension may form more than one kind of group."""
    degrees = {dimension.parallelism: dimension.degree for dimension in job.dimensions}
    experts = degrees.pop(Parallelism.EXPERT, None)
    if job.framework:
        degrees.setdefault(Parallelism.DATA, None)
    stated = math.prod(degree for degree in degrees.values() if degree)
    if gpus % stated or (stated != gpus and None not in degrees.values()):
        product = " × ".join(f"{name} {degree}" for name, degree in degrees.items() if degree)
        raise InputError(f"{product} makes {stated} GPUs, but the hosts have {gpus}", field="parallelism")
    whole = {parallelism: degree or gpus // stated for parallelism, degree in degrees.items()}
    spans = _megatron(whole, experts) if job.framework is Framework.MEGATRON else _in_order(whole, experts)
    rank = np.arange(gpus)
    return [RankGroups(kind, rank - rank // stride % size * stride) for kind, stride, size in spans]


def _in_order(degrees: dict[Parallelism, int], experts: int | None) -> list[tuple[Parallelism, int, int]]:
    """Each kind of group, the distance between its ranks, and its size."""
    spans, stride = [], 1
    for parallelism, degree in degrees.items():
        spans.append((parallelism, stride, degree))
        if parallelism is Parallelism.DATA and experts:
            _check_divides(experts, degree, "the data degree")
            spans.append((Parallelism.EXPERT, stride, experts))
        stride *= degree
    return spans


def _megatron(degrees: dict[Parallelism, int], experts: int | None) -> list[tuple[Parallelism, int, int]]:
    """Ranks vary as tensor, context, data, pipeline. Expert layers cut context × data up in their own way."""
    tensor, context = degrees.get(Parallelism.TENSOR, 1), degrees.get(Parallelism.CONTEXT, 1)
    replicas = context * degrees[Parallelism.DATA]
    spans = [
        (Parallelism.TENSOR, 1, tensor),
        (Parallelism.DATA, tensor, replicas),
        (Parallelism.CONTEXT, tensor, context),
        (Parallelism.PIPELINE, tensor * replicas, degrees.get(Parallelism.PIPELINE, 1)),
    ]
    if experts and experts > 1:
        _check_divides(experts, replicas, "context × data")
        # The experts' gradients have a ring of their own.
        spans.append((Parallelism.DATA, tensor * experts, replicas // experts))
        spans.append((Parallelism.EXPERT, tensor, experts))
    return spans


def _check_divides(experts: int, ranks: int, what: str) -> None:
    if ranks % experts:
        raise InputError(f"{experts} does not divide {what}, {ranks}", field="parallelism.expert")
