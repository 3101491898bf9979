"""A plain loop that saves and resumes. In the first attempt, rank 2 gets stuck on one sample."""

import os
import time

import torch
import torch.distributed as dist

CHECKPOINT = "checkpoint.pt"


def read_sample(step: int) -> torch.Tensor:
    is_stuck = (rank, step, os.environ["TRAINAGENT_ATTEMPT"]) == (2, 51, "0")
    time.sleep(1000 if is_stuck else 0.08)
    return torch.tensor(rank + 1.0)


dist.init_process_group("gloo")
rank: int = dist.get_rank()
weight = torch.zeros((), requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=0.05)

done = 0
if os.path.exists(CHECKPOINT):
    done, weight.data = torch.load(CHECKPOINT)
    print(f"resuming after step {done}")

for step in range(done + 1, 101):
    optimizer.zero_grad()
    (weight - read_sample(step)).square().div(dist.get_world_size()).backward()
    dist.all_reduce(weight.grad)
    optimizer.step()
    if step % 20 == 0 and rank == 0:
        torch.save((step, weight.data), CHECKPOINT)
        print(f"saved step {step}; the weight is {weight.item():.3f}", flush=True)

dist.barrier()
# gloo sometimes aborts while Python shuts down.
os._exit(0)
