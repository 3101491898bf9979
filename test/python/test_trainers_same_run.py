import io
import os
import pickle
import zipfile
from argparse import Namespace
from pathlib import Path

from _trainagent.trainers import same_run
from _trainagent.trainers.peek import Unbuilt, peek
from tables import TableTest


class SameRun(TableTest):
    def test_which_settings_decide(self):
        deciding = """lr lora_rank model_name optimizer.name warmup_steps out_dim data.batch_size
            gradient_clip_val val_split task"""
        others = """epochs max_steps num_train_epochs trainer.max_epochs run_name name cfg.name
            experiment wandb.id output_dir num_workers log_every_n_steps local_rank ckpt_path
            limit_val_batches eval_every"""
        settings = dict.fromkeys(f"{deciding} {others}".split(), 1)
        self.assertEqual(list(same_run.decisive(settings)), deciding.split())

    def test_which_values_are_compared(self):
        rows = {
            "nested ones": ({"a": Namespace(b={"c": 1})}, {"a.b.c": 1}),
            "a tuple is a list": ({"betas": (0.9, 0.99)}, {"betas": [0.9, 0.99]}),
            "a list of blocks": ({"blocks": [{"width": 2}]}, {"blocks.0.width": 2}),
            "no object": ({"net": object()}, {}),
            "no path": ({"data": Path("rows"), "file": "/scratch/7/rows"}, {}),
        }
        self.check(same_run.decisive, rows)

    def test_outcomes(self):
        def outcome(saved, current, is_chosen=False):
            said = []
            self.replace(same_run, "of_all_ranks", lambda value: [value])
            self.replace(same_run, "warn", lambda problem, fix: said.append("warning"))
            self.replace(same_run.checks, "refuse", lambda _, problem, fix: said.append(problem))
            same_run.Earlier("old", saved, "output_dir", is_chosen).check(current)
            return said

        refusal = "old is of another run: lr was 1 and is now 2"
        rows = {
            "the same": ({"a": 1, "b": float("nan")}, {"a": 1.0, "b": float("nan")}, []),
            "a new setting": ({"lr": 1}, {"lr": 1, "ema": True}, []),
            "another value": ({"lr": 1}, {"lr": 2}, [refusal]),
            "where the script goes back on purpose": ({"lr": 1}, {"lr": 2}, True, ["warning"]),
            "an elastic job": ({"world_size": 2}, {"world_size": 3}, ["warning"]),
        }
        self.check(outcome, rows)

    def test_a_checkpoint_is_read_without_building_its_objects(self):
        class Built:
            def __reduce__(self):
                return os.getpid, ()

        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as file:
            file.writestr("a/data.pkl", pickle.dumps({"args": Namespace(lr=1), "net": Built()}, 2))
        saved = peek(archive)
        self.assertEqual(saved["args"].lr, 1)
        self.assertIsInstance(saved["net"], Unbuilt)
