"""Tells a whole file from a torn one by its structure, without loading it."""

from __future__ import annotations

import json
import os
import zipfile

TORCH_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt")


def why_torn(path: str) -> str | None:
    """For a file, or for each file in a folder. None if nothing is found wrong."""
    below = [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names]
    for file in sorted(below) if os.path.isdir(path) else [path]:
        try:
            problem = _problem_of(file)
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            problem = "can't be read"
        if problem:
            return f"{'it' if file == path else os.path.relpath(file, path)} {problem}"
    return None


def _problem_of(file: str) -> str | None:
    if file.endswith(".safetensors"):
        return None if _has_all_tensors(file) else "is cut short"
    if file.endswith(TORCH_SUFFIXES):
        return None if _is_whole_archive(file) else "is cut short"
    if file.endswith((".index.json", "config.json", "trainer_state.json")):
        with open(file, "rb") as stream:
            content = json.load(stream)
        shards = content["weight_map"].values() if file.endswith(".index.json") else []
        for shard in sorted(set(shards)):
            if not os.path.exists(os.path.join(os.path.dirname(file), shard)):
                return f"names {shard}, which is missing"
    return None


def _has_all_tensors(file: str) -> bool:
    """The file has the header's length, the header, and then the tensors at their offsets."""
    size = os.path.getsize(file)
    with open(file, "rb") as stream:
        length = int.from_bytes(stream.read(8), "little")
        if 8 + length > size:
            return False
        header = json.loads(stream.read(length))
    ends: list[int] = [
        each["data_offsets"][1] for name, each in header.items() if name != "__metadata__"
    ]
    return 8 + length + max(ends, default=0) <= size


def _is_whole_archive(file: str) -> bool:
    """torch.save writes a zip archive, whose index comes last. Other formats can't be judged."""
    with open(file, "rb") as stream:
        start = stream.read(2)
    if start == b"PK":
        try:
            zipfile.ZipFile(file).close()
        except zipfile.BadZipFile:
            return False
        return True
    # SageMaker's marker is the one file that is meant to be empty.
    return len(start) == 2 or file.endswith("/user_content.pt")
