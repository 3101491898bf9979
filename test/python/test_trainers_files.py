import io
import json
import tempfile
import zipfile
from pathlib import Path

from _trainagent.trainers.files import why_torn
from tables import TableTest


def archive():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as file:
        file.writestr("data.pkl", "x" * 100)
    return content.getvalue()


def safetensors():
    tensors = {"b": {"data_offsets": [8, 24]}, "a": {"data_offsets": [0, 8]}}
    header = json.dumps({"__metadata__": {"format": "pt"}, **tensors}).encode()
    return len(header).to_bytes(8, "little") + header + bytes(24)


def judge(files, path=""):
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_bytes(content)
        return why_torn(str(Path(folder, path)))


class WhyTorn(TableTest):
    def test_a_file_is_whole_only_with_its_last_byte(self):
        for name, whole in {"a.safetensors": safetensors(), "a.pt": archive()}.items():
            with self.subTest(name):
                self.assertIsNone(judge({name: whole}, name))
                verdicts = {judge({name: whole[:size]}, name) for size in range(len(whole))}
                self.assertEqual(verdicts, {"it is cut short"})

    def test_files(self):
        rows = {
            "a pickle, which can't be judged": ("old.pth", b"\x80\x02", None),
            "an unknown kind": ("notes.txt", b"", None),
            "SageMaker's marker": ("user_content.pt", b"", None),
            "an empty checkpoint": ("last.ckpt", b"", "it is cut short"),
            "a file that has only its size": ("a.safetensors", bytes(64), "it can't be read"),
            "whole JSON": ("trainer_state.json", b"{}", None),
            "torn JSON": ("adapter_config.json", b'{"r":', "it can't be read"),
            "an index of nothing": ("model.index.json", b"{}", "it can't be read"),
        }
        self.check(lambda name, content: judge({name: content}, name), rows)

    def test_a_file_that_is_missing(self):
        self.assertEqual(judge({}, "last.ckpt"), "it can't be read")

    def test_folders(self):
        shards = {"a": "1.safetensors", "b": "2.safetensors"}
        index = {"m.index.json": json.dumps({"weight_map": shards}).encode()}
        first = {**index, "1.safetensors": safetensors()}
        rows = {
            "all shards": ({**first, "2.safetensors": safetensors()}, None),
            "one too few": (first, "m.index.json names 2.safetensors, which is missing"),
            "a torn file below": (
                {"a.pt": archive(), "unet/b.bin": b""},
                "unet/b.bin is cut short",
            ),
        }
        self.check(judge, rows)
