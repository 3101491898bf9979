"""accelerate picks the device: a GPU, a DCU or an NPU.

It saves and resumes as diffusers' examples do, so --fault-tolerant can make it do both.
"""

import argparse
import os

import torch
from accelerate import Accelerator

parser = argparse.ArgumentParser()
parser.add_argument("--max_train_steps", type=int, default=100)
parser.add_argument("--output_dir", default="out", help="on a volume that all nodes share")
parser.add_argument("--checkpointing_steps", type=int, default=500)
parser.add_argument("--resume_from_checkpoint")
args = parser.parse_args()

accelerator = Accelerator()
rank, world = accelerator.process_index, accelerator.num_processes

model = torch.nn.Linear(4, 1)
wrapped, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.01))

step = 0
if args.resume_from_checkpoint:
    accelerator.load_state(args.resume_from_checkpoint)
    step = int(args.resume_from_checkpoint.rpartition("-")[2])

while step < args.max_train_steps:
    torch.manual_seed(step * world + rank)
    inputs = torch.randn(8, 4).to(accelerator.device)
    optimizer.zero_grad()
    accelerator.backward((wrapped(inputs) - inputs.sum(1, keepdim=True)).square().mean())
    optimizer.step()
    step += 1
    if step % args.checkpointing_steps == 0 and accelerator.is_main_process:
        accelerator.save_state(f"{args.output_dir}/checkpoint-{step}")

print(f"rank {rank} of {world} is done: weight {model.weight.sum():.6f}", flush=True)
accelerator.wait_for_everyone()
os._exit(0)  # see train.py
