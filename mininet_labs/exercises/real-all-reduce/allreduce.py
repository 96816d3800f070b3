"""An MPI job that knows nothing of Weft. It prints how long one all-reduce takes, and checks every sum.

mpirun --host gpu1,gpu2,gpu3,gpu4 /usr/bin/python3 allreduce.py [BYTES [ROUNDS]]
"""

import sys
from array import array

from mpi4py import MPI

size_bytes = int(sys.argv[1]) if sys.argv[1:] else 256 * 1024
rounds = int(sys.argv[2]) if sys.argv[2:] else 6
world, count = MPI.COMM_WORLD, size_bytes // 8


def multiples(step: int) -> "array[int]":
    return array("q", range(step, step * (count + 1), step))


steps = range(1, rounds + 2)
mine = [multiples(step * (world.rank + 1)) for step in steps]
sums = [multiples(1) for _ in steps]

# The first one opens the connections, and is not timed.
world.Allreduce(mine[0], sums[0])
world.Barrier()
start = MPI.Wtime()
for given, total in zip(mine[1:], sums[1:], strict=True):
    world.Allreduce(given, total)
seconds = world.allreduce(MPI.Wtime() - start, MPI.MAX) / rounds

if sums != [multiples(step * sum(range(1, world.size + 1))) for step in steps]:
    print(f"rank {world.rank} has a wrong sum", file=sys.stderr)
    world.Abort(1)
world.Barrier()
if world.rank == 0:
    print(f"{seconds:.3f} s for each all-reduce")
