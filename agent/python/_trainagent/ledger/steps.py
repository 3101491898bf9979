"""Counts the steps. An optimizer's step is the pulse, and a framework only gives it its number."""

from __future__ import annotations

from _weakref import ref

from ..native import time
from . import checks, progress, saves

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

# An optimizer may get its gradients in another way, so only this many steps can pass as dummies.
MAX_DUMMY_STEPS = 8


class Framework:
    """A framework while it trains. Its functions give None once its objects are gone."""

    def __init__(
        self,
        name: str,
        finished_steps: Callable[[], int | None],
        total_steps: Callable[[], int | None] = lambda: None,
    ) -> None:
        self.name, self.finished_steps, self.total_steps = name, finished_steps, total_steps


framework: Framework | None = None
# The optimizer whose steps count, the id of its state, and the others that have stepped since.
_pulse: Callable[[], Any] = lambda: None  # noqa: E731
_pulse_state = 0
_others: set[int] = set()
_is_compiling: Callable[[], bool] = lambda: False  # noqa: E731
_before_hook: Any = None
_start: checks.Start | None = None
_began_empty: bool | None = None
_dummy_steps = 0


def current() -> int | None:
    return progress.latest[0] if progress.latest and progress.counts_steps else None


def watch(optimizers: Any) -> None:
    """Takes the module torch.optim.optimizer, which has these hooks from PyTorch 2.0 on."""
    global _before_hook
    note_compiler(optimizers)
    _before_hook = optimizers.register_optimizer_step_pre_hook(_before_step)
    optimizers.register_optimizer_step_post_hook(_after_step)
    progress.counts_steps = progress.watches_optimizers = True


def note_compiler(module: Any) -> None:
    global _is_compiling
    _is_compiling = getattr(module, "is_compiling", _is_compiling)


def follow(new: Framework | None) -> None:
    global framework
    framework, progress.total_steps = new, None


def _before_step(optimizer: Any, *_: object) -> None:
    global _began_empty
    if not _is_compiling() and _began_empty is None:
        _began_empty = not getattr(optimizer, "state", True)


def _after_step(optimizer: Any, *_: object) -> None:
    if _is_compiling():
        # torch.compile can replay this line. A count would make it compile again at each step.
        progress.counts_steps = False
        return
    try:
        _note_step(optimizer)
    except Exception:
        progress.counts_steps = False


def _note_step(optimizer: Any) -> None:
    finished = framework.finished_steps() if framework else None
    if framework and finished is None:
        return
    if framework and progress.total_steps is None:
        progress.total_steps = framework.total_steps()
    made = _count(optimizer)
    if not made and not framework:
        return
    if not _start:
        return _try_first_step(optimizer, finished)
    if finished is None:
        late = _start.find_late_load()
        before = late["step"] if late else progress.latest[0] if progress.latest else 0
        finished = before + made - 1
    progress.latest = (finished + 1, time.time())
    _start.note_step()
    saves.note_step()


def _count(optimizer: Any) -> int:
    """The steps that it adds. A GAN's optimizers take turns, but a later stage's takes over."""
    global _pulse, _pulse_state
    pulse = _pulse()
    is_other = pulse is not None and pulse is not optimizer
    if is_other and id(optimizer) not in _others:
        _others.add(id(optimizer))
        return 0
    _others.clear()
    # Loading a state replaces it, as after a search for the learning rate.
    if pulse is not optimizer or _pulse_state != id(optimizer.state):
        _pulse, _pulse_state = ref(optimizer), id(optimizer.state)
        if _start:
            _start.note_next_stage()
    return 2 if is_other else 1


def _try_first_step(optimizer: Any, finished: int | None) -> None:
    """FSDP and DeepSpeed make a step without gradients, to get a state that they can load into."""
    global _start, _dummy_steps
    is_real = _has_gradient(optimizer)
    if not is_real and _dummy_steps < MAX_DUMMY_STEPS:
        _dummy_steps += 1
        return
    _before_hook.remove()
    own_count = _count_in_state(optimizer)
    is_empty = bool(_began_empty) and (own_count or 0) <= _dummy_steps + 1
    start = _start = checks.Start(optimizer, is_empty, framework.name if framework else None)
    is_step_known = finished is not None or bool(start.loaded or (own_count and not is_empty))
    if finished is None:
        counted = own_count - 1 if own_count and not is_empty else 0 if is_real else _dummy_steps
        finished = counted if start.loaded is None else start.loaded["step"]
    progress.latest = (finished + 1, time.time())
    start.tell(is_step_known)


def _has_gradient(optimizer: Any) -> bool:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            # A distributed tensor would answer with a collective, so only its own part is asked.
            gradient = getattr(parameter.grad, "_local_tensor", parameter.grad)
            if gradient is not None and (not _can_read(gradient) or gradient.any()):
                return True
    return False


def _count_in_state(optimizer: Any) -> int | None:
    """Adam and its kin count their steps, also those from before a checkpoint."""
    for holder in (next(iter(optimizer.state.values()), {}), *optimizer.param_groups[:1]):
        step = holder.get("step") if isinstance(holder, dict) else None
        if isinstance(step, (int, float)) or (hasattr(step, "device") and _can_read(step)):
            return int(step)  # type: ignore[arg-type]
    return None


def _can_read(tensor: Any) -> bool:
    """Reading a value would break a graph that is being captured, or make XLA compile one."""
    kind = tensor.device.type
    if type(tensor).__name__ != "Tensor" or tensor.is_sparse or kind not in ("cpu", "cuda", "npu"):
        return False
    return kind == "cpu" or not getattr(checks.torch(), kind).is_current_stream_capturing()
