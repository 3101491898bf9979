import logging
import os
import random
import warnings
from pathlib import Path

import numpy
import torch
from lightning import LightningDataModule, LightningModule, Trainer, seed_everything
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.trainer import trainer as trainer_module
from runs import Crash, Refused, Runs
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

# isort: split
from _trainagent.trainers import lightning

lightning.wrap(trainer_module)
logging.disable(logging.WARNING)

ROWS = torch.arange(12.0)


class Stream(IterableDataset):
    def __iter__(self):
        return iter(ROWS[torch.randperm(len(ROWS))])


class Counted(list):
    reads = 0

    def __getitem__(self, index):
        Counted.reads += 1
        return super().__getitem__(index)


class KeepsItsPlace(LightningDataModule):
    given = 0

    def state_dict(self):
        return {"given": self.given}

    def load_state_dict(self, state):
        self.given = state["given"]

    def train_dataloader(self):
        return self

    def __len__(self):
        return 100

    def __iter__(self):
        while True:
            self.given += 1
            yield torch.tensor([float(self.given)])


def shuffled(**options):
    return DataLoader(ROWS, batch_size=2, shuffle=True, **options)


def by_epoch(**options):
    return DataLoader(ROWS, batch_size=2, sampler=DistributedSampler(ROWS, 1, 0), **options)


class Module(LightningModule):
    def __init__(self, hyperparameters, rate, crash_at):
        super().__init__()
        self.save_hyperparameters(hyperparameters)
        self.rate, self.crash_at, self.steps = rate, crash_at, []
        width = hyperparameters.get("width", 8)
        self.layers = torch.nn.Sequential(torch.nn.Linear(1, width), torch.nn.Dropout(0.3))

    def on_train_epoch_start(self):
        torch.rand(1)

    def training_step(self, batch):
        self.steps.append(self.global_step + 1)
        if self.steps[-1] == self.crash_at:
            raise Crash
        rows = torch.cat(batch) if isinstance(batch, list) else batch
        return self.layers(rows[:, None] + random.random() + numpy.random.rand()).pow(2).mean()

    def validation_step(self, batch):
        torch.rand(1)
        self.log("loss", 1.0)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.rate)


class Lightning(Runs):
    def script(self, data=shuffled, validates=False, callbacks=list, named=None, **options):
        warnings.simplefilter("ignore")
        seed_everything(options.pop("seed", 0))
        own = {"hyperparameters": {}, "rate": 0.01, "crash_at": None}
        self.module = Module(*(options.pop(name, default) for name, default in own.items()))
        quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
        trainer = Trainer(callbacks=callbacks(), **{"max_epochs": 3, **quiet, **options})
        validation = DataLoader(ROWS[:2]) if validates else None
        trainer.fit(self.module, data(), validation, ckpt_path=named)
        return trainer.global_step, [each.tolist() for each in self.module.parameters()]

    def test_a_stopped_run_ends_with_the_same_weights(self):
        scripts = {
            "a shuffled loader": {},
            "a generator": {"data": lambda: shuffled(generator=torch.Generator().manual_seed(1))},
            "workers": {"data": lambda: shuffled(num_workers=1)},
            "that persist": {"data": lambda: shuffled(num_workers=1, persistent_workers=True)},
            "a sampler that goes by the epoch": {"data": lambda: by_epoch(num_workers=1)},
            "a stream": {"data": lambda: DataLoader(Stream(), batch_size=2)},
            "a short loader that cycles": {"data": lambda: [shuffled(), DataLoader(ROWS[:2])]},
            "accumulation": {"accumulate_grad_batches": 2, "max_epochs": 6},
            "max_steps": {"max_steps": 17, "max_epochs": -1},
            "validation": {"validates": True},
            "validation and max_steps": {"validates": True, "max_steps": 17, "max_epochs": -1},
            "validation within the epoch": {"validates": True, "val_check_interval": 2},
            "new loaders": {"reload_dataloaders_every_n_epochs": 1},
        }
        for title, options in scripts.items():
            expected = self.undisturbed(**options)
            # Twice within the first epoch, at or near its end, and within the next.
            for counts in ([1, 3, 2, 4], [7, 1, 1]):
                with self.subTest(title, counts=counts):
                    self.enter_new_folder()
                    for count in counts:
                        self.stop(count, **options)
                    self.assertEqual(self.train(**options), expected)

    def test_so_does_one_that_crashed_after_the_scripts_own_save(self):
        def by_steps(count):
            return lambda: [ModelCheckpoint(every_n_train_steps=count)]

        scripts = {
            "by epochs": {},
            "by epochs, with validation": {"validates": True},
            "by epochs, with max_steps": {"max_steps": 17, "max_epochs": -1},
            "by steps": {"callbacks": by_steps(4), "max_epochs": 4},
            "by steps, before a validation": {
                "callbacks": by_steps(2),
                "validates": True,
                "val_check_interval": 2,
            },
            "with max_steps and early stopping": {
                "data": by_epoch,
                "callbacks": lambda: [EarlyStopping("loss", patience=3)],
                "validates": True,
                "max_steps": 40,
                "max_epochs": -1,
            },
            "after a validation": {"validates": True, "val_check_interval": 2},
        }
        for title, options in scripts.items():
            expected = self.undisturbed(**options)
            for step in (7, 10):
                with self.subTest(title, step=step):
                    self.enter_new_folder()
                    self.crash(step, **options)
                    self.assertEqual(self.train(**options), expected)
                    self.assertGreater(self.module.steps[0], step - 6)

    def test_skipped_samples_are_not_read(self):
        options = {"data": lambda: DataLoader(Counted(ROWS)), "max_epochs": 1}
        self.stop(9, **options)
        Counted.reads = 0
        self.train(**options)
        self.assertEqual(Counted.reads, 3)

    def test_a_data_module_that_keeps_its_place_is_not_moved_twice(self):
        options = {"data": KeepsItsPlace, "max_steps": 9}
        expected = self.undisturbed(**options)
        self.stop(3, **options)
        self.stop(3, **options)
        self.assertEqual(self.train(**options), expected)

    def test_nor_is_a_sampler_that_the_script_restores(self):
        class FromStep(list):
            def load_state_dict(self, state):
                del self[: state["step"]]

        def data(step=0):
            sampler = FromStep(range(12))
            sampler.load_state_dict({"step": step})
            return DataLoader(ROWS, sampler=sampler)

        expected = self.undisturbed(data=data, max_steps=5)
        self.stop(3, data=data, max_steps=5)
        self.assertEqual(self.train(data=lambda: data(3), max_steps=5), expected)

    def test_a_run_that_has_stopped_early_trains_no_more(self):
        options = {"validates": True, "max_epochs": 9}
        ended = self.train(callbacks=lambda: [EarlyStopping("loss", patience=2)], **options)
        again = self.train(callbacks=lambda: [EarlyStopping("loss", patience=2)], **options)
        self.assertEqual((ended[0], again), (18, ended))

    def test_another_run_is_refused(self):
        first = {"hyperparameters": {"width": 8}, "logger": True, "default_root_dir": "out"}
        self.train(**first)
        changes = {
            "width was 8 and is now 4": {"hyperparameters": {"width": 4}},
            "the learning rate was 0.01 and is now 0.5": {"rate": 0.5},
            "the seed was 0 and is now 1": {"seed": 1},
            "the batch size was 2 and is now 1": {"data": lambda: DataLoader(ROWS)},
        }
        for text, change in changes.items():
            fix = "give a new run another default_root_dir"
            with self.subTest(text), self.assertRaisesRegex(
                Refused, f"^same-run .*: {text} . {fix}"
            ):
                self.train(**{**first, **change})
        self.train(**{**first, "rate": 0.5, "default_root_dir": "new"})
        self.assertEqual(self.module.steps[0], 1)

    def test_a_longer_run_with_another_name_goes_on_even_with_a_path_among_its_settings(self):
        self.train(hyperparameters={"epochs": 3, "run_name": "a", "data": Path("rows")})
        later = {"epochs": 4, "run_name": "b", "data": Path("rows")}
        self.train(hyperparameters=later, max_epochs=4)
        self.assertEqual(self.module.steps, [*range(19, 25)])

    def test_a_checkpoint_without_our_record(self):
        options = {"data": by_epoch, "hyperparameters": {"lr": 1}}
        self.stop(8, **options)
        saved = torch.load("checkpoints/stop-step=8.ckpt")
        kept = {name: each for name, each in saved.items() if not name.startswith("trainagent")}
        torch.save(kept, "checkpoints/stop-step=8.ckpt")
        with self.assertRaisesRegex(Refused, "lr was 1 and is now 2"):
            self.train(data=by_epoch, hyperparameters={"lr": 2})
        self.assertEqual(self.train(**options)[0], 18)
        self.assert_noted("skipping the 2 batches of epoch 1")

    def test_a_named_checkpoint_counts_until_the_run_has_saved(self):
        options = {"callbacks": lambda: [ModelCheckpoint(save_top_k=-1)]}
        self.train(**options)
        named = os.path.abspath("checkpoints/epoch=0-step=6.ckpt")
        self.stop(2, named=named, **options)
        self.train(named=named, **options)
        self.assertEqual(self.module.steps[0], 9)

    def test_checkpoints_with_only_the_weights(self):
        options = {"callbacks": lambda: [ModelCheckpoint(save_weights_only=True)]}
        self.crash(8, **options)
        self.assert_noted("with save_weights_only")
        with self.assertRaisesRegex(Refused, "^resume .*it has only the weights"):
            self.train(**options)
