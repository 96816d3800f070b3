"""What `jobs` gives to torchrun: DDP over Gloo, which prints the time of a step and checks its gradients.

torchrun ... ddp_job.py BYTES ROUNDS
"""

import sys
import time

import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

count, rounds = int(sys.argv[1]) // 4, int(sys.argv[2])
torch.set_num_threads(1)
distributed.init_process_group("gloo")
rank, ranks = distributed.get_rank(), distributed.get_world_size()
layer = torch.nn.Linear(count, 1, bias=False)
model = DistributedDataParallel(layer)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
pattern = torch.arange(1.0, count + 1)


def train(step):
    optimizer.zero_grad()
    # The gradient of this loss is the input, so its mean over the ranks is known.
    model(pattern * step * (rank + 1)).sum().backward()
    if not torch.allclose(layer.weight.grad[0], pattern * step * (ranks + 1) / 2):
        sys.exit(f"rank {rank} has a wrong gradient")
    optimizer.step()


# DDP agrees on its buckets in the second step.
train(1)
train(2)
distributed.barrier()
start = time.monotonic()
for step in range(3, 3 + rounds):
    train(step)
elapsed_s = torch.tensor(time.monotonic() - start)
distributed.all_reduce(elapsed_s, distributed.ReduceOp.MAX)
distributed.destroy_process_group()
if rank == 0:
    print(f"{elapsed_s.item() / rounds:.3f} s for each step")
