"""What must hold of each job. A case raises `Failed`, or gives what it saw.

Times are reported and never judged, since the ranks share the GPU by time slices.
"""

import json
import re
import sys
import time
import zipfile

from lab import WORK, expect

AWAITED = r"rank 1 \(node 1\).*read_sample"
# The agent's own limit for a stall is far below this.
VERDICT_SECONDS = 90


def doctor(lab, *flags, count):
    lab.start([lab.agent, "doctor", *flags], count).succeeds()
    return "no check failed"


def healthy(lab, program, *flags):
    job = lab.train(program, *flags)
    job.succeeds()
    alarm = re.search(r"warning: (stalled|rank .* is slow).*", job.output())
    expect(not alarm, alarm and alarm[0])
    return "no alarm"


def stall(lab, program, wanted, count=2):
    job = lab.train(program, count=count)
    job.printed("FAULT")
    verdict = job.printed(r"(stalled for.*)\n", VERDICT_SECONDS)[1]
    seconds = time.time() - job.time_of("FAULT")
    lab.ask(job, "stacks")
    lab.ask(job, "top")
    expect(re.search(wanted, verdict), verdict)
    return f"after {seconds:.1f} s: {verdict}"


def stall_timeout(lab):
    job = lab.train("stuck", "--stall-timeout=30s")
    job.printed("warning: stalled for")
    counts = [rank["collectives"] for rank in json.loads(lab.ask(job, "status", "--json"))["ranks"]]
    expect(len(counts) == 2 and min(counts) >= 30, f"the ranks have counted {counts} collectives")
    expect(lab.ask(job, "stacks").startswith("rank 1 "), "stacks does not show rank 1 first")
    expect(lab.on_cpu or "DEVICE" in lab.ask(job, "top"), "top does not show the device")
    codes = job.exit_codes()
    expect(codes == [203, 203], f"the nodes exited with {codes}")
    return f"ended with 203, after {counts} collectives"


def slow_rank(lab, program):
    job = lab.train(program)
    job.printed("UP")
    verdict = job.printed(r"(rank \d.* is slow.*)\n", VERDICT_SECONDS)[1]
    lab.ask(job, "top")
    expect(verdict.startswith("rank 1 "), verdict)
    return verdict


def failure(lab, program, wanted):
    job = lab.train(program)
    codes = job.exit_codes()
    seconds = time.time() - job.time_of("FAULT")
    for rank, node in enumerate(job.nodes):
        cause = node.output().rpartition("first cause: ")[2]
        is_right = cause.startswith("node 1 ") and re.search(wanted, cause, re.DOTALL)
        expect(is_right, f"node {rank} ends with: {cause[-1500:]}")
    expect(all(codes), f"the nodes exited with {codes}")
    return f"all name node 1, and end {seconds:.1f} s after the fault with {codes}"


def stop_in_save(lab):
    job = lab.train("saving")
    job.printed("SAVING")
    job.nodes[1].process.terminate()
    expect("SAVED" not in job.output(), "the save was over before the stop")
    codes = job.exit_codes()
    # The index of a zip file is written last.
    whole = [file.name for file in lab.folder.glob("checkpoint-*/*") if zipfile.is_zipfile(file)]
    expect(len(whole) == 3, f"of three files, only {whole} are whole")
    return f"the save is whole, and the nodes exited with {codes}"


def eviction(lab, program):
    flags = ["--save-on-stop", "--auto-resume"]
    job = lab.train(program, *flags)
    job.printed("UP")
    job.nodes[1].process.terminate()
    job.exit_codes()
    saved = int(job.printed(r"all ranks stopped at step (\d+)")[1])
    again = lab.train(program, *flags)
    again.succeeds()
    first = int(again.printed(r"FIRST-STEP (\d+)")[1])
    seen = f"saved at step {saved}, and went on with step {first}"
    expect(first == saved + 1, seen)
    return seen


def restart(lab, program, *flags):
    return recovery(lab.train(program, "--max-restarts=1", *flags))


def restart_by_torchrun(lab, program):
    """The same fault without the agent, for comparison."""
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--max-restarts=1"]
    meeting = [
        "--rdzv-backend=c10d",
        f"--rdzv-endpoint=127.0.0.1:{lab.port}",
        "--local-addr=127.0.0.1",
    ]
    # A shared store would keep the first attempt's keys.
    env = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1", "RESUMES_ITSELF": "1"}
    return recovery(lab.start([*torchrun, *meeting, WORK, program], **env))


def recovery(job):
    job.succeeds()
    seconds = job.time_of("FIRST-STEP") - job.time_of("FAULT")
    expect(seconds > 0, "no attempt began after the fault")
    return f"{seconds:.2f} s from the death to the next step"


def hook_cost(lab):
    times = {"--worker-hook": [], "--no-worker-hook": []}
    for flag in [*times] * 4:
        job = lab.train("step_time", flag, count=1)
        job.succeeds()
        times[flag].append(float(job.printed(r"STEP-MS ([\d.]+)")[1]))
    with_hook, without = map(min, times.values())
    return f"the best step takes {with_hook / without:.3f} times as long with the hook: {times}"


def odd_one(rank, collective):
    return rf"rank {rank} \(node {rank}\) waits in \w*{collective}.*different collectives"


def case(check, *arguments, **options):
    return lambda lab: check(lab, *arguments, **options)


CASES = {
    "doctor": case(doctor, count=1),
    "cluster-test": case(doctor, "--cluster", count=2),
    "healthy": case(healthy, "healthy"),
    "compiled-fsdp": case(healthy, "compiled_fsdp"),
    "evaluation-on-device": case(healthy, "evaluation_on_device"),
    "graph-replay": case(healthy, "graph_replay", "--stall-timeout=30s"),
    "stuck": case(stall, "stuck", AWAITED),
    "stuck-four-nodes": case(stall, "stuck", AWAITED, count=4),
    "stuck-no-sync": case(stall, "stuck_no_sync", AWAITED),
    "stuck-fsdp": case(stall, "stuck_fsdp", AWAITED),
    # NCCL does not define what unlike collectives do. These three expect a hang, not an error.
    "extra-collective": case(stall, "extra_collective", odd_one(1, "broadcast"), count=3),
    "barrier-on-one-rank": case(stall, "lone_barrier", odd_one(0, "barrier"), count=3),
    "uneven-data": case(stall, "uneven_data", "different collectives|left early"),
    "device-hang": case(stall, "device_hang", r"rank 1 \(node 1\)"),
    "stall-timeout": stall_timeout,
    "slow-host": case(slow_rank, "slow_host"),
    "slow-device": case(slow_rank, "slow_device"),
    "watchdog": case(failure, "watchdog", "read_sample"),
    "killed": case(failure, "killed", "SIGKILL"),
    "out-of-memory": case(failure, "out_of_memory", "OutOfMemoryError.*memory is full"),
    "bad-index": case(failure, "bad_index", "Assertion.*an index is outside its table"),
    "stop-in-save": stop_in_save,
    "trainer": case(eviction, "trainer"),
    "trainer-lora": case(eviction, "trainer_lora"),
    "trainer-fsdp": case(eviction, "trainer_fsdp"),
    "lightning": case(eviction, "lightning"),
    "restart": case(restart, "killed"),
    "restart-under-torchrun": case(restart, "killed", "--launcher=torchrun"),
    "restart-peer": case(restart_by_torchrun, "killed"),
    "restart-trainer": case(restart, "trainer_killed", "--auto-resume"),
    "restart-trainer-peer": case(restart_by_torchrun, "trainer_killed"),
    "hook-cost": hook_cost,
}

# These mean nothing on gloo, or can't run there.
NEED_GPU = {
    "graph-replay",
    "device-hang",
    "slow-device",
    "out-of-memory",
    "bad-index",
    "trainer-fsdp",
}
