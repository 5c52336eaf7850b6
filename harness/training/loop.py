"""Trains one run from wherever it stopped, and leaves its weights, features and scores in its folder."""

import time
from contextlib import suppress
from statistics import median

import torch

from harness.base.errors import InputError, RunFailed
from harness.data.masks.review import describe, review
from harness.data.masks.sources import describe_source, training_masks
from harness.data.sources import Sources
from harness.evaluation.embedding import embed_shots
from harness.evaluation.run_scores import headline, write_result
from harness.evaluation.scoring import Features, all_scorers
from harness.evaluation.trained import load_weights, save_weights
from harness.methods.pretrained import load_resnet50
from harness.runtime.environment import describe_environment, device_name
from harness.spec.protocol import main_protocols
from harness.spec.run import RunSpec
from harness.training import health
from harness.training.assemble import assemble
from harness.training.checkpoints import Checkpoints
from harness.training.step import Snapshot
from harness.training.tuning import Tuned, step_for
from harness.workspace.run import Json, Run

EVALUATE_EVERY = 5  # epochs
CHECK_EVERY = 100  # steps on a GPU, which has to be waited for
NOTE_EVERY = 1.0  # seconds
BENCHMARK_CUDNN_FROM = 5_000  # steps; its search costs a minute


class Training:
    def __init__(self, run: Run, spec: RunSpec, sources: Sources, device: torch.device) -> None:
        self.started = self.noted = time.monotonic()
        self.run, self.spec, self.device = run, spec, device
        self.dataset = sources.dataset(spec.dataset)
        if sources.fingerprint(spec.dataset) != spec.data:
            raise RunFailed(f"{self.dataset.title} changed after this run was planned. Repeat the command.")
        self.masks = training_masks(sources, spec.dataset, spec.recipe) if spec.masks else None
        pretrained = load_resnet50(sources.weights) if spec.weights else None
        images = sources.images(spec.dataset, spec.recipe)
        self.feed, self.step = assemble(spec, self.dataset, images, self.masks, device, pretrained=pretrained)
        self.scorers = all_scorers(self.dataset, spec.trial)
        self.checkpoints = Checkpoints(run)
        self.history: list[Json] = []
        self.training_seconds = 0.0

    def __call__(self) -> None:
        try:
            if not self._has_final_weights():
                self._train()
                save_weights(self.run.weights_file, self.step.network, self.spec, self.feed.sampler.people)
            features = self._features(torch.float32)
            health.check_varied(features, self.dataset, self.spec.recipe.epochs)
            self.checkpoints.wait()
            write_result(self.run, self.dataset, features, self.scorers, self.feed.sampler.people, self.history)
        finally:
            self.checkpoints.wait()
        self.checkpoints.discard()
        self.run.note(other_seconds=time.monotonic() - self.started - self.training_seconds)

    def _has_final_weights(self) -> bool:
        """Then only the scoring was cut off."""
        with suppress(InputError):
            load_weights(self.step.network, self.run.weights_file)
            self.history = self.run.read("history") or []
            return True
        return False

    def _train(self) -> None:
        recipe, step, first = self.spec.recipe, self.step, 0
        tuned = self._tuned()  # before restoring: its check needs a new model, with no momentum
        if checkpoint := self.checkpoints.latest():
            step.restore(Snapshot(checkpoint["tensors"], checkpoint["scaler"]))
            first, self.history = checkpoint["epoch"], checkpoint["history"]
            self.run.log(f"Resuming after epoch {first}.")
        elif not recipe.pretrained:
            self.history = [{"epoch": 0, "scores": self._scores(self._features(step.dtype))}]
        self.run.note(epoch=first, step=0, steps=self.feed.sampler.steps, device=device_name(self.device))
        for epoch in range(first, recipe.epochs):
            done, entry = epoch + 1, self._epoch(epoch, tuned)
            self.run.log(
                f"Epoch {done}: " + ", ".join(f"{name} {value:.4g}" for name, value in entry["losses"].items())
            )
            if done % EVALUATE_EVERY == 0 and done < recipe.epochs:
                features = self._features(step.dtype)
                health.check_varied(features, self.dataset, done)
                entry["scores"] = self._scores(features)
            self.history.append(entry)
            snapshot = step.snapshot()
            health.check_weights(snapshot.tensors, done)
            self.checkpoints.save(done, snapshot, self.history)
            self.run.note(
                epoch=done,
                step=0,
                seconds_per_step=median(e["seconds"] / e["steps"] for e in self.history if "steps" in e),
            )
            if "identity" in entry["losses"]:
                chance = step.network.chance_loss(len(self.feed.sampler.people))
                health.check_learning(entry["losses"]["identity"], chance, done, entry["steps"], recipe)

    def _tuned(self) -> Tuned:
        torch.backends.cudnn.benchmark = self.feed.sampler.steps * self.spec.recipe.epochs >= BENCHMARK_CUDNN_FROM
        tuned = step_for(self.spec, self.feed, self.step)
        if tuned.fallback:
            self.run.log(f"Training uncaptured, which is slower, because {tuned.fallback}")
        self.run.note(fallback=tuned.fallback)
        environment = describe_environment(self.device, self.step.dtype)
        environment |= {"step": tuned.rung, "fallback": tuned.fallback or None}
        environment["images_on_gpu"] = self.feed.images.stored.is_cuda
        if self.masks is not None:
            environment["masks"] = f"{describe_source(self.spec.masks)}: {describe(review(self.dataset, self.masks))}"
        attempts = self.run.read("environment") or []
        if environment not in attempts:
            self.run.write("environment", [*attempts, environment])
        return tuned

    def _epoch(self, epoch: int, tuned: Tuned) -> Json:
        recipe, steps = self.spec.recipe, self.feed.sampler.steps
        self.step.set_epoch(epoch)
        started, losses = time.monotonic(), []
        for index in self.feed.epoch(self.spec.seed, epoch):
            losses.append(tuned.advance().clone())  # a graph returns the same tensor every time
            done = index + 1
            if done == steps or done % CHECK_EVERY == 0 or self.device.type == "cpu":
                so_far = torch.stack(losses).cpu().numpy()
                health.check_finite(so_far, self.step.names, epoch)
                if (now := time.monotonic()) - self.noted > NOTE_EVERY:
                    self.noted = now
                    self.run.note(
                        step=done, seconds_left=(now - started) / done * ((recipe.epochs - epoch) * steps - done)
                    )
        seconds = time.monotonic() - started
        self.training_seconds += seconds
        return {
            "epoch": epoch + 1,
            "steps": steps,
            "seconds": seconds,
            "images_per_second": steps * recipe.batch_size / seconds,
            "learning_rate": recipe.rate(epoch),
            "losses": dict(zip(self.step.names, so_far.mean(axis=0, dtype=float).tolist(), strict=True)),
        }

    def _features(self, dtype: torch.dtype) -> Features:
        test = self.dataset.split(self.spec.trial).test
        return embed_shots(self.step.network, self.dataset, self.feed.images, test, dtype)

    def _scores(self, features: Features) -> Json:
        return {name: headline(self.scorers[name](features)) for name in main_protocols(self.dataset.name)}
