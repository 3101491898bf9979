"""The ranks of one run, and the collectives in which they settle a save."""

from __future__ import annotations

import sys
from typing import Any, Callable, TypeVar

T = TypeVar("T")


class Ranks:
    """`size` is the framework's: a rank may train alone although it has a process group."""

    def __init__(self, size: int, is_first: bool, is_first_of_node: bool) -> None:
        self.size, self.is_first, self.is_first_of_node = size, is_first, is_first_of_node
        self._distributed: Any = sys.modules["torch"].distributed

    def can_meet(self) -> bool:
        """False where the ranks are joined by something else than PyTorch's process group."""
        group = self._distributed
        return self.size == 1 or (
            group.is_available() and group.is_initialized() and group.get_world_size() == self.size
        )

    def gather(self, value: T) -> list[T]:
        values = [value] * self.size
        if self.size > 1:
            self._distributed.all_gather_object(values, value)
        return values

    def ask_first(self, question: Callable[[], T]) -> T:
        """Rank 0 answers for all, once all have come."""
        self.gather(None)
        answer = [question() if self.is_first else None]
        if self.size > 1:
            self._distributed.broadcast_object_list(answer)
        return answer[0]  # type: ignore[return-value]
