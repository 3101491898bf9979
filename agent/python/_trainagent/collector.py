"""Keeps the garbage collector, and so the script's finalizers, out of the hook's thread.

Python collects in whichever thread allocates. It may also switch threads, or begin a collection,
between any two lines. So the steps here are iterators, which C code runs through in one go.
"""

import gc
from _operator import itemgetter
from gc import disable, enable, get_count, get_threshold, isenabled, set_threshold
from itertools import chain, compress, starmap

from .native import __builtins__ as __builtins__
from .native import get_ident, sleep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterator

# The threshold while the thread works. Unlike gc.disable(), it can be told from the script's value.
HELD = 1_000_003
# With fewer new objects than this, a collection has just ended.
FEW = 5

# The script's value. It is in a list, so that a step can read and write it.
_threshold = [get_threshold()[0]]
# The hook's thread, while it runs.
holders: "set[int]" = set()


def without_collector(steps: "Iterator[Any]") -> "Iterator[Any]":
    """Gives what `steps` gives. No other thread sees that the collector is off meanwhile."""
    was_enabled: list[bool] = []
    turn_off = chain(map(was_enabled.append, call(isenabled)), call(disable))
    turn_on = starmap(enable, compress([()], was_enabled))
    return chain(filter(None, turn_off), steps, filter(None, turn_on))


def hold(*waits: "Iterator[Any]") -> None:
    """The collector is the script's during the `waits`, and is held back from then on."""
    list(chain(_release(), *waits, _give_way(), without_collector(_hold())))


def without_gil(function: "Callable[..., Any]", *args: object) -> "Any":
    """A call during which the script runs, and may collect. It must not return a container."""
    if get_ident() not in holders:
        return function(*args)
    results: list[Any] = []
    try:
        hold(map(results.append, call(function, *args)))
    except Exception:
        hold()
        raise
    return results[0]


def release() -> None:
    list(_release())


def call(function: "Callable[..., Any]", *args: object) -> "Iterator[Any]":
    """One step, which calls the function when its turn comes."""
    return starmap(function, [args])


def _give_way() -> "Iterator[Any]":
    """A long collection hands this thread the GIL at its end, where the script may measure it."""
    is_fresh: list[bool] = []
    look = map(is_fresh.append, map(FEW.__gt__, map(itemgetter(0), call(get_count))))
    return chain(without_collector(look), map(sleep, compress([0.005], is_fresh)))


def _hold() -> "Iterator[Any]":
    keep = starmap(_threshold.__setitem__, zip([0], filter(HELD.__ne__, _read())))
    return chain(keep, call(set_threshold, HELD))


def _release() -> "Iterator[Any]":
    return map(set_threshold, compress(_threshold, map(HELD.__eq__, _read())))


def _read() -> "Iterator[int]":
    return map(itemgetter(0), call(get_threshold))


def _get_for_script() -> "tuple[int, int, int]":
    first, second, third = get_threshold()
    return _threshold[0] if first == HELD else first, second, third


def _set_for_script(*thresholds: int) -> None:
    found: list[int] = []
    hold_again = chain.from_iterable(compress([_hold()], map(HELD.__eq__, found)))
    list(chain(map(found.append, _read()), call(set_threshold, *thresholds), hold_again))


# The script neither sees the hold nor ends it.
gc.get_threshold, gc.set_threshold = _get_for_script, _set_for_script
