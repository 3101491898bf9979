"""A Trainer script that saves, resumes, and meets the faults that its arguments name.

Usage: trainer.py FOLDER SAVE_STEPS STEP_SECONDS TIMEOUT_SECONDS [crash=STEP] [stuck=STEP]
A sleep stands for the time that a device would compute, and frozen weights for a model's size.
"""

import os
import sys
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from faults import Faults
from transformers import Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

FROZEN_BYTES = 192 * 2**20

folder, save_steps, step_seconds, timeout = sys.argv[1:5]
faults = Faults(sys.argv[5:], Path(folder))


class Model(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(4, 1)
        self.frozen = torch.nn.Parameter(torch.ones(FROZEN_BYTES // 4), requires_grad=False)

    def forward(self, x: Any, labels: Any) -> Any:
        time.sleep(float(step_seconds))
        return {"loss": (self.linear(x).squeeze(-1) - labels).pow(2).mean()}


class Steps(TrainerCallback):  # type: ignore[misc]
    stepped_at = 0.0

    def on_step_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        faults.strike(state.global_step + 1, args.process_index)

    def on_step_end(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        print(f"step {state.global_step}", flush=True)
        self.stepped_at = time.monotonic()

    def on_save(self, *_: Any, **__: Any) -> None:
        print(f"saved in {1000 * (time.monotonic() - self.stepped_at):.0f}", flush=True)


# On CPU the Trainer ignores its own ddp_timeout.
torch.distributed.init_process_group("gloo", timeout=timedelta(seconds=int(timeout)))
arguments = TrainingArguments(
    folder,
    max_steps=10**6,
    save_steps=int(save_steps),
    save_total_limit=2,
    use_cpu=True,
    ddp_backend="gloo",
    disable_tqdm=True,
    report_to=[],
)
rows = [{"x": each, "labels": each.sum()} for each in torch.ones(4096, 4)]
trainer = Trainer(Model(), arguments, train_dataset=rows, callbacks=[Steps()])
trainer.train(resume_from_checkpoint=get_last_checkpoint(folder) if os.path.isdir(folder) else None)
