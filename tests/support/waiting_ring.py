"""An MPI job that times some all-reduces for each line of its input. Its connections last throughout."""

import sys
import time
from array import array

from mpi4py import MPI

world, count = MPI.COMM_WORLD, int(sys.argv[1]) // 8
mine, total = array("q", [world.rank + 1]) * count, array("q", [0]) * count
world.Allreduce(mine, total)
if world.rank == 0:
    print("ready", flush=True)
while True:
    rounds = array("q", [int(sys.stdin.readline() or 0) if world.rank == 0 else 0])
    # A blocking call would spin.
    request = world.Ibcast(rounds)
    while not request.Test():
        time.sleep(0.01)
    if not rounds[0]:
        break
    world.Barrier()
    start = MPI.Wtime()
    for _ in range(rounds[0]):
        world.Allreduce(mine, total)
    seconds = world.allreduce(MPI.Wtime() - start, MPI.MAX) / rounds[0]
    assert set(total) == {sum(range(1, world.size + 1))}
    if world.rank == 0:
        print(seconds, flush=True)
