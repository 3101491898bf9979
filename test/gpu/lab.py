"""Starts the nodes of a job as processes of this machine, and reads what they print.

Each node has its own NCCL_HOSTID. So NCCL takes them for separate machines, lets them share one
GPU, and joins them by sockets on loopback.
"""

import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

WORK = str(Path(__file__).resolve().with_name("work.py"))
# It only guards against hangs, and allows for a slow import or compilation.
LIMIT_SECONDS = 240
# Above the agent's grace.
STOP_SECONDS = 40
# This machine may itself be a pod or a step of some job.
OF_OUTER_JOB = re.compile(
    r"(KUBERNETES|SLURM\w*|PET|TRAINAGENT|TORCHELASTIC|NCCL|LOCAL)_|(NNODES|NODE_RANK)$"
)


class Failed(Exception):
    """The case does not hold."""


def expect(holds, seen):
    if not holds:
        raise Failed(seen)


class Node:
    def __init__(self, argv, env, log):
        self.env, self.log = env, log
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                argv,
                env=env,
                cwd=log.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def output(self):
        return self.log.read_text(errors="replace")


class Job:
    def __init__(self, nodes):
        self.nodes = nodes

    def output(self):
        return "".join(node.output() for node in self.nodes)

    def is_over(self):
        return all(node.process.poll() is not None for node in self.nodes)

    def printed(self, pattern, seconds=LIMIT_SECONDS):
        """Waits until some node has printed the pattern, and gives the match."""
        wait_until(lambda: self.is_over() or re.search(pattern, self.output()), seconds)
        found = re.search(pattern, self.output())
        causes = re.findall(r"(?:first cause|error): .*", self.output())
        expect(found, f"no node printed {pattern!r}; {causes[0] if causes else 'no error'}")
        return found

    def exit_codes(self):
        expect(wait_until(self.is_over, LIMIT_SECONDS), "the job did not end")
        return [node.process.returncode for node in self.nodes]

    def succeeds(self):
        codes = self.exit_codes()
        expect(not any(codes), f"the nodes exited with {codes}")

    def time_of(self, event):
        """When a worker last told of the event."""
        times = re.findall(rf"{event}\b.* t=([\d.]+)", self.output())
        expect(times, f"no worker told of {event}")
        return max(map(float, times))


class Lab:
    """The folder, the port and the nodes of one case."""

    def __init__(self, agent, folder, on_cpu):
        self.agent, self.folder, self.on_cpu = agent, folder, on_cpu
        self.port = free_port()
        self.nodes = []

    def train(self, program, *flags, count=2, **env):
        """Runs a program of work.py under the agent."""
        return self.start([self.agent, *flags, WORK, program], count, **env)

    def start(self, argv, count=2, **env):
        first = len(self.nodes)
        for rank in range(count):
            log = self.folder / f"log-{len(self.nodes)}-node-{rank}"
            self.nodes.append(Node(argv, {**self.environment(rank, count), **env}, log))
        return Job(self.nodes[first:])

    def ask(self, job, *words):
        """Runs a command such as `stacks`. By the environment it finds that job's node 0."""
        expect(not job.is_over(), f"the job ended before `{words[0]}`")
        env = job.nodes[0].env
        answer = subprocess.run([self.agent, *words], env=env, capture_output=True, text=True)
        with (self.folder / "log-asked").open("a") as log:
            log.write(f"$ trainagent {' '.join(words)}\n{answer.stdout}{answer.stderr}")
        return answer.stdout

    def environment(self, rank, count):
        inherited = {name: os.environ[name] for name in os.environ if not OF_OUTER_JOB.match(name)}
        first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        return {
            **inherited,
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(self.port),
            "RANK": str(rank),
            "WORLD_SIZE": str(count),
            "HOSTNAME": f"box-{rank}",
            "TRAINAGENT_PLATFORM": "generic",
            "TRAINAGENT_ACCELERATOR": "cpu" if self.on_cpu else "nvidia",
            "CUDA_VISIBLE_DEVICES": "" if self.on_cpu else first_gpu,
            "PYTHON_EXEC": sys.executable,
            "NCCL_HOSTID": f"host-{rank}",
            "NCCL_NET": "Socket",
            "NCCL_IB_DISABLE": "1",
            "NCCL_SOCKET_IFNAME": "lo",
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
            "HF_HUB_OFFLINE": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "TMPDIR": str(self.folder),
        }

    def close(self, log):
        """Stops what still runs, and gathers all output in one file."""
        for node in self.nodes:
            node.process.terminate()
        wait_until(Job(self.nodes).is_over, STOP_SECONDS)
        for node in self.nodes:
            node.process.kill()
            node.process.wait()
        parts = sorted(self.folder.glob("log-*"))
        log.write_bytes(b"".join(f"---- {it.name}\n".encode() + it.read_bytes() for it in parts))


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]
