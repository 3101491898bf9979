"""A collective for the moments at which every rank of a Trainer is known to take part."""

from __future__ import annotations

import sys
from typing import Any


def of_all_ranks(value: Any) -> list[Any]:
    distributed = sys.modules["torch"].distributed
    if not distributed.is_available() or not distributed.is_initialized():
        return [value]
    values = [None] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return values
