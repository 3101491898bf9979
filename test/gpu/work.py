"""The training programs, which know nothing of the agent. Usage: work.py NAME"""

import datetime
import glob
import os
import signal
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

# The runner decides, so that a GPU that fails is never quietly replaced by the CPU.
ON_GPU = os.environ["CUDA_VISIBLE_DEVICES"] != ""
DEVICE = torch.device("cuda:0" if ON_GPU else "cpu")
RANK = int(os.environ["RANK"])
WIDTH = 256
FAULT_STEP = 30
# Roughly, for any recent GPU.
CYCLES_PER_SECOND = 1.75e9

PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function


def say(event):
    os.write(1, f"{event} rank={RANK} t={time.time():.3f}\n".encode())


def join(timeout_seconds=600):
    if ON_GPU:
        torch.cuda.set_device(DEVICE)
    timeout = datetime.timedelta(seconds=timeout_seconds)
    dist.init_process_group("nccl" if ON_GPU else "gloo", timeout=timeout)


def finish():
    dist.barrier()
    dist.destroy_process_group()


def synchronize():
    if ON_GPU:
        torch.cuda.synchronize()


def network():
    torch.manual_seed(0)
    blocks = [nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU()) for _ in range(4)]
    return nn.Sequential(*blocks).to(DEVICE)


def replicated(**options):
    join(**options)
    return DistributedDataParallel(network())


def sharded():
    from torch.distributed.fsdp import fully_shard

    join()
    model = network()
    for block in model:
        fully_shard(block)
    return fully_shard(model)


def train(model, steps=10**6, before=lambda step: None, reads_loss=True):
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    for step in range(steps):
        before(step)
        read_sample(0.05)
        loss = model(torch.randn(16, WIDTH, device=DEVICE)).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if reads_loss:
            loss.item()
        if step in (0, 10):
            say("UP" if step else "FIRST-STEP")


def fault(action, rank=1, at=FAULT_STEP):
    """One rank runs the action at that step, and not again after a restart."""

    def before(step):
        if step == at and RANK == rank and not os.path.exists("fault"):
            open("fault", "w").close()
            say("FAULT")
            action()

    return before


def read_sample(seconds):
    time.sleep(seconds)


def get_stuck():
    read_sample(1000)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def occupy_device(seconds):
    """Enqueues one kernel that ends by itself."""
    torch.cuda._sleep(int(seconds * CYCLES_PER_SECOND))


@program
def healthy():
    train(replicated(), 150)


@program
def compiled_fsdp():
    train(torch.compile(sharded()), 60)


@program
def evaluation_on_device():
    """Rank 0 evaluates for 25 s, and its host stands at one line while the device works."""
    side = 8192 if ON_GPU else 1024

    def evaluate(step):
        if step != FAULT_STEP:
            return
        x, end = torch.randn(side, side, device=DEVICE), time.time() + 25
        while RANK == 0 and time.time() < end:
            score = (x @ x @ x @ x @ x).mean()
            score.item()
        dist.barrier()

    train(replicated(), 50, evaluate)


@program
def graph_replay():
    """The whole step, with its all-reduce, is one CUDA graph. No counter moves on a replay."""
    join()
    x, is_over = torch.randn(4096, 4096, device=DEVICE), torch.zeros(1, device=DEVICE)

    def step():
        (x @ x @ x @ x @ x).mean()
        dist.all_reduce(is_over)

    warm_up = torch.cuda.Stream()
    warm_up.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(warm_up):
        for _ in range(11):
            step()
    synchronize()
    # The watchdog must have retired those collectives, since its queries would break the capture.
    time.sleep(1)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    end = time.time() + 45
    while not is_over.item():
        is_over.fill_(time.time() > end)
        graph.replay()
    # NCCL does not close a communicator while a graph holds it.
    graph.reset()


@program
def stuck():
    train(replicated(), before=fault(get_stuck))


@program
def stuck_no_sync():
    train(replicated(), before=fault(get_stuck), reads_loss=False)


@program
def stuck_fsdp():
    train(sharded(), before=fault(get_stuck))


@program
def extra_collective():
    train(replicated(), before=fault(lambda: dist.broadcast(torch.ones(7, device=DEVICE), 1)))


@program
def lone_barrier():
    train(replicated(), before=fault(dist.barrier, rank=0))


@program
def uneven_data():
    train(replicated(), 40 if RANK else 43)
    say("FAULT")


@program
def device_hang():
    train(replicated(), before=fault(lambda: occupy_device(30)))


@program
def slow_host():
    train(replicated(), before=lambda _: time.sleep(0.03 * RANK))


@program
def slow_device():
    train(replicated(), before=lambda _: occupy_device(0.10 + 0.06 * RANK))


@program
def watchdog():
    train(replicated(timeout_seconds=20), before=fault(get_stuck))


@program
def killed():
    train(replicated(), 80, fault(die))


@program
def out_of_memory():
    train(replicated(), 80, fault(lambda: torch.empty(2**38, device=DEVICE)))


@program
def bad_index():
    model = replicated()
    table = nn.Embedding(10, 4).to(DEVICE)
    train(model, 80, fault(lambda: table(torch.tensor([12], device=DEVICE))))


@program
def saving():
    """Rank 0 saves three files for some seconds, with no signal handler, while rank 1 waits."""
    model = replicated()
    state = {"weight": torch.randn(2**28 if ON_GPU else 2**25, device=DEVICE)}

    def save(step):
        if step != FAULT_STEP:
            return
        if RANK == 0:
            os.makedirs(f"checkpoint-{step}")
            torch.save(state, f"checkpoint-{step}/model.pt")
            # Only now is the save sure to have begun.
            say("SAVING")
            for name in ("optimizer", "average"):
                torch.save(state, f"checkpoint-{step}/{name}.pt")
            say("SAVED")
        dist.barrier()

    train(model, before=save)


@program
def step_time():
    """Steps that the host limits, where the hook's share of the GIL would show most."""
    model = replicated()
    optimizer = torch.optim.AdamW(model.parameters())
    x = torch.randn(16, WIDTH, device=DEVICE)
    # The first round warms up.
    for steps in (500, 4000):
        began = time.perf_counter()
        for _ in range(steps):
            model(x).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        synchronize()
    say(f"STEP-MS {(time.perf_counter() - began) / steps * 1000:.4f}")


class Announcer:
    """Paces a framework's steps, and tells of this run's first and of its eleventh."""

    first = None

    def note(self, step):
        time.sleep(0.1)
        if self.first is None:
            self.first = step
            say(f"FIRST-STEP {step}")
        if step == self.first + 10:
            say("UP")


def run_trainer(adapt=lambda model: model, after=lambda step: None, **options):
    if not ON_GPU:
        # Without it transformers can't resume on several CPU ranks.
        os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"
    import transformers

    announcer = Announcer()

    class Callback(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            announcer.note(state.global_step)
            after(state.global_step)

    torch.manual_seed(0)
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(0, 500, (4000, 32))]
    config = transformers.GPT2Config(n_layer=2, n_head=2, n_embd=64, vocab_size=500)
    model = adapt(transformers.GPT2LMHeadModel(config))
    arguments = transformers.TrainingArguments(
        "out",
        max_steps=90,
        save_steps=30,
        report_to=[],
        disable_tqdm=True,
        use_cpu=not ON_GPU,
        **options,
    )
    resumes = "RESUMES_ITSELF" in os.environ and bool(glob.glob("out/checkpoint-*"))
    trainer = transformers.Trainer(model, arguments, train_dataset=rows, callbacks=[Callback()])
    trainer.train(resume_from_checkpoint=resumes or None)


@program
def trainer():
    run_trainer()


@program
def trainer_killed():
    run_trainer(after=fault(die, at=45))


@program
def trainer_lora():
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(target_modules=["c_attn"], task_type="CAUSAL_LM")
    run_trainer(adapt=lambda model: get_peft_model(model, config))


@program
def trainer_fsdp():
    run_trainer(fsdp="full_shard auto_wrap", fsdp_config={"state_dict_type": "SHARDED_STATE_DICT"})


@program
def lightning():
    from lightning import LightningModule, Trainer

    announcer = Announcer()

    class Model(LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(8, 8)

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

        def training_step(self, batch, _):
            announcer.note(self.global_step + 1)
            return self.layer(batch).square().mean()

    Trainer(
        accelerator="gpu" if ON_GPU else "cpu",
        strategy="ddp",
        num_nodes=2,
        devices=1,
        max_steps=90,
        enable_progress_bar=False,
        logger=False,
    ).fit(Model(), torch.utils.data.DataLoader(torch.randn(4000, 8), batch_size=4))


if __name__ == "__main__":
    PROGRAMS[sys.argv[1]]()
    if dist.is_initialized():
        finish()
