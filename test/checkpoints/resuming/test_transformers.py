import json
import logging
import os
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from runs import Crash, Refused, Runs
from transformers import EarlyStoppingCallback, PrinterCallback, Trainer, TrainerCallback
from transformers import TrainingArguments as Arguments

# isort: split
from _trainagent.trainers import transformers

transformers.wrap(Trainer)
logging.disable(logging.WARNING)

ROWS = [{"x": each, "labels": each.sum()} for each in torch.linspace(0, 1, 64).view(16, 4)]
DEFAULTS = {
    "output_dir": "out",
    "max_steps": 12,
    "save_steps": 3,
    "learning_rate": 0.01,
    "per_device_train_batch_size": 2,
    "label_names": ["labels"],
    "remove_unused_columns": False,
    "use_cpu": True,
    "disable_tqdm": True,
    "report_to": [],
}


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 1)

    def forward(self, x, labels):
        return {"loss": (self.linear(x).squeeze(-1) - labels).pow(2).mean(), "logits": x}


def with_adapters(first, *others, active=None):
    def build():
        model = get_peft_model(Model(), LoraConfig(target_modules=["linear"]), first)
        for name in others:
            model.add_adapter(name, LoraConfig(target_modules=["linear"]))
        if active:
            model.base_model.set_adapter(active)
        return model

    return build


class Transformers(Runs):
    def script(self, model=Model, crash_at=None, named=None, patience=None, **arguments):
        steps = self.steps = []

        class Steps(TrainerCallback):
            def on_step_end(self, args, state, control, **_):
                steps.append(state.global_step)
                if state.global_step == crash_at:
                    raise Crash

        torch.manual_seed(0)
        trainer = Trainer(
            model(),
            Arguments(**{**DEFAULTS, **arguments}),
            train_dataset=ROWS,
            eval_dataset=ROWS,
            compute_metrics=lambda _: {"score": 1.0},
            callbacks=[Steps(), *([EarlyStoppingCallback(patience)] if patience else [])],
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train(named)
        return trainer.state.global_step, [each.tolist() for each in trainer.model.parameters()]

    def test_adapters_end_with_the_same_weights(self):
        models = {
            "the default one": with_adapters("default"),
            "a named one": with_adapters("mine"),
            "one with a frozen reference": with_adapters("default", "ref"),
            "two that train": with_adapters("a", "b", active=["a", "b"]),
        }
        for title, model in models.items():
            with self.subTest(title):
                expected = self.undisturbed(model=model)
                self.crash(8, model=model)
                self.assertEqual(self.train(model=model), expected)
                self.assertEqual(self.steps[0], 7)

    def test_early_stopping_ends_at_the_same_step_wherever_the_stop_comes(self):
        options = {"eval_strategy": "steps", "eval_steps": 3, "metric_for_best_model": "score"}
        options.update(patience=2, per_device_eval_batch_size=16)
        expected = self.undisturbed(**options)
        self.assertEqual(expected[0], 9)
        for count in range(6, 13):
            with self.subTest(count):
                self.enter_new_folder()
                self.stop(count, **options)
                self.assertEqual(self.train(**options), expected)

    def test_and_with_evaluations_at_the_start_and_after_each_epoch(self):
        options = {"eval_strategy": "epoch", "save_strategy": "epoch", "eval_on_start": True}
        options.update(patience=3, metric_for_best_model="score", max_steps=48)
        expected = self.undisturbed(**options)
        self.assertEqual(expected[0], 32)
        for count in (3, 6, 9, 3):
            self.stop(count, **options)
        self.assertEqual(self.train(**options), expected)

    def test_going_back_counts_until_the_run_has_saved(self):
        self.train()
        self.stop(2, named="out/checkpoint-3")
        self.assertEqual(self.steps, [4, 5])
        self.train(named="out/checkpoint-3")
        self.assertEqual(self.steps[0], 6)

    def test_a_stop_at_a_save_of_only_the_model_adds_the_optimizer(self):
        expected = self.undisturbed()
        self.stop(3, save_only_model=True)
        self.assert_noted("with save_only_model, a run that resumes")
        self.assertEqual(self.train(save_only_model=True), expected)

    def test_a_save_of_only_the_model_is_used_once_that_setting_is_off(self):
        self.crash(8, save_only_model=True)
        self.train()
        self.assertEqual(self.steps[0], 7)
        self.assert_noted("checkpoint-6 has only the model")

    def test_no_run_starts_over_checkpoints_that_it_cannot_use(self):
        self.crash(5)
        os.truncate("out/checkpoint-3/optimizer.pt", 100)
        with self.assertRaisesRegex(Refused, "^resume .*optimizer.pt is cut short.*output_dir"):
            self.train(named=True)
        # Without this file the first save never ended, so there is nothing to lose.
        os.remove("out/checkpoint-3/trainer_state.json")
        self.train(named=True)
        self.assertEqual(self.steps[0], 1)

    def test_another_run_is_refused(self):
        self.crash(5)
        changes = {
            "learning_rate was 0.01 and is now 0.5": {"learning_rate": 0.5},
            "seed was 42 and is now 1": {"seed": 1},
            "per_device_train_batch_size was 2 and is now 4": {"per_device_train_batch_size": 4},
            "lr_scheduler_type was 'linear' and is now 'cosine'": {"lr_scheduler_type": "cosine"},
        }
        for saver in ("the agent", "the script alone"):
            for text, change in changes.items():
                with self.subTest(text, saver=saver):
                    with self.assertRaisesRegex(Refused, f"^same-run .*run: {text} . give a new"):
                        self.train(**change)
            file = Path("out/checkpoint-3/trainer_state.json")
            state = json.loads(file.read_text())
            state["stateful_callbacks"].pop("trainagent", None)
            file.write_text(json.dumps(state))

    def test_what_is_still_the_same_run(self):
        self.train()
        halves = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 2}
        self.train(max_steps=14, run_name="longer", logging_steps=7, **halves)
        self.assertEqual(self.steps, [13, 14])
