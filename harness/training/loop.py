"""Trains one run from wherever it stopped, and leaves its weights, features and scores in its folder."""

import time
from contextlib import suppress
from functools import partial
from statistics import median

import torch
from msgspec.structs import replace

from harness.base.errors import Damaged, RunFailed
from harness.data.masks.review import describe, review
from harness.data.masks.sources import describe_source, has_masks, mask_content, training_masks
from harness.data.sources import Sources
from harness.evaluation.embedding import Embed, embed_pixels, embed_shots
from harness.evaluation.run_scores import write_result
from harness.evaluation.scoring import Features, all_scorers
from harness.evaluation.trained import load_weights, save_weights
from harness.methods.pretrained import load_pretrained
from harness.runtime.devices import is_long
from harness.runtime.environment import describe_environment, device_name
from harness.spec.run import RunSpec
from harness.training import health
from harness.training.assemble import assemble
from harness.training.between_epochs import before_epoch
from harness.training.checkpoints import Checkpoint, Checkpoints
from harness.training.fallback import ChosenRung, may_compile
from harness.training.remembered import choose_rung_for_run
from harness.training.rungs import COMPILED, EAGER, FOLDED
from harness.training.stages import earlier_weights
from harness.training.step import Snapshot
from harness.workspace.checksums import read_weights
from harness.workspace.records import Epoch, Metrics
from harness.workspace.run import Run
from harness.workspace.store import Workspace

CHECK_EVERY = 100  # steps on a GPU, which has to be waited for
NOTE_EVERY = 1.0  # seconds


class Training:
    def __init__(
        self,
        workspace: Workspace,
        run: Run,
        spec: RunSpec,
        sources: Sources,
        device: torch.device,
        *,
        is_plain: bool = False,
    ) -> None:
        self.is_plain = is_plain  # never compiled or captured, so that a debugger can follow it
        self.started = self.noted = time.monotonic()
        self.workspace = workspace
        self.run = run
        self.spec = spec
        self.device = device
        self.dataset = sources.dataset(spec.dataset)
        self.masks = training_masks(sources, spec.dataset, spec.recipe) if spec.masks else None
        self.mask_content = mask_content(sources, spec.dataset) if spec.masks else ""
        pretrained = load_pretrained(spec, sources)
        _check_inputs(spec, sources)  # after loading them, so that no edit falls between the two
        images = sources.images(spec.dataset, spec.recipe)
        earlier = earlier_weights(workspace, spec)
        self.feed, self.step = assemble(
            spec, self.dataset, images, self.masks, device, pretrained=pretrained, earlier_weights=earlier
        )
        self.scorers = all_scorers(self.dataset, spec.trial)
        self.checkpoints = Checkpoints(run)
        self.history: list[Epoch] = []
        self.training_seconds = 0.0

    def __call__(self) -> None:
        try:
            if not self._has_final_weights():
                self._train()
                save_weights(self.run, self.step.network, self.dataset)
            features = self._features()
            health.check_varied(features, self.dataset, self.spec.recipe.epochs)
            write_result(self.run, self.dataset, features, self.scorers, self.history)
        finally:
            self.checkpoints.wait()
        self.checkpoints.discard()
        self.run.note(other_seconds=time.monotonic() - self.started - self.training_seconds)

    def _has_final_weights(self) -> bool:
        """Loads them if it has: then only the scoring was cut off."""
        with suppress(Damaged):
            load_weights(self.step.network, read_weights(self.run.weights_file)[0], self.run.weights_file)
            self.history = self.run.history()
            return True
        return False

    def _train(self) -> None:
        recipe = self.spec.recipe
        step = self.step
        checkpoint = self.checkpoints.latest()
        chosen = self._choose_rung()  # before restoring: its check needs a new model, with no momentum
        self._record_rung(chosen)
        embed = chosen.embed or partial(embed_pixels, step.network, dtype=step.dtype)
        first = 0
        if checkpoint:
            first, self.history, snapshot = checkpoint
            step.restore(snapshot)
            self.run.log(f"Resuming after epoch {first}.")
        elif not (recipe.pretrained or self.spec.earlier_group):
            self.history = [Epoch(epoch=0, scores=self._scores(self._features(embed)))]
        self.run.note(epoch=first, step=0, steps=self.feed.sampler.steps, device=device_name(self.device))
        step_seconds = [entry.seconds / entry.steps for entry in self.history if entry.steps]
        tested_epochs = set(recipe.tested_epochs) - {recipe.epochs}  # the last test is in fp32
        for epoch in range(first, recipe.epochs):
            entry = self._epoch(epoch, chosen)
            done = epoch + 1
            self.run.log(f"Epoch {done}: " + ", ".join(f"{name} {value:.4g}" for name, value in entry.losses.items()))
            features = self._features(embed) if done in tested_epochs else None
            self.checkpoints.save(partial(self._close_epoch, entry, features, step.snapshot()))
            step_seconds.append(entry.seconds / entry.steps)
            self.run.note(epoch=done, step=0, seconds_per_step=median(step_seconds))
            if "identity" in entry.losses and step.loss_weights.get("identity", 1):
                chance = step.network.chance_loss(len(self.feed.sampler.identities))
                health.check_learning(entry.losses["identity"], chance, done, entry.steps, recipe)
        self.checkpoints.wait()
        self.run.note(rung="")

    def _close_epoch(self, entry: Epoch, features: Features | None, snapshot: Snapshot) -> Checkpoint:
        """Does the host's share of an epoch's work, while the next one trains."""
        if features:
            health.check_varied(features, self.dataset, entry.epoch)
            entry = replace(entry, scores=self._scores(features))
        health.check_weights(snapshot.tensors, entry.epoch)
        self.history.append(entry)
        return Checkpoint(entry.epoch, list(self.history), snapshot)

    def _choose_rung(self) -> ChosenRung:
        is_long_run = is_long(self.feed.sampler.steps * self.spec.recipe.epochs)
        torch.backends.cudnn.benchmark = is_long_run
        if self.is_plain or not may_compile(self.spec, self.device):
            return ChosenRung(self.step)
        untrained = self.step.snapshot()
        before_epoch(self.feed, self.step, self.spec.seed, 0, is_brief=True)  # or terms that it feeds go unchecked
        chosen = choose_rung_for_run(self.workspace, self.run, self.spec, self.feed, self.step, compiles=is_long_run)
        self.step.restore(untrained)
        return chosen

    def _record_rung(self, chosen: ChosenRung) -> None:
        fallback = ""
        if chosen.fallback:
            fallback = f"The step is {chosen.rung}. Not used: {chosen.fallback}"
            self.run.log(fallback)
        self.run.note(fallback=fallback)
        environment = replace(
            describe_environment(self.device, self.step.dtype),
            rung=chosen.rung,
            switches=chosen.switches or None,
            compiled=chosen.rung in (FOLDED, COMPILED),
            captured=chosen.rung != EAGER,
            fallback=chosen.fallback or None,
            images_on_gpu=self.feed.images.stored.is_cuda,
            mask_content=self.mask_content,
        )
        if self.masks is not None:
            masks = f"{describe_source(self.spec.masks)}: {describe(review(self.dataset, self.masks))}"
            environment = replace(environment, masks=masks)
        attempts = self.run.environments()
        if environment not in attempts:
            self.run.write("environment", [*attempts, environment])

    def _epoch(self, epoch: int, chosen: ChosenRung) -> Epoch:
        recipe = self.spec.recipe
        steps = self.feed.sampler.steps
        before_epoch(self.feed, self.step, self.spec.seed, epoch)
        self.step.set_epoch(epoch)
        started = time.monotonic()
        losses = []
        for index in self.feed.epoch(self.spec.seed, epoch):
            if recipe.schedule_by == "step":
                self.step.set_learning_rates(epoch, index, steps)
            losses.append(chosen.advance().clone())  # a graph returns the same tensor every time
            done = index + 1
            if done == steps or done % CHECK_EVERY == 0 or self.device.type == "cpu":
                so_far = torch.stack(losses).cpu().numpy()
                health.check_finite(so_far, self.step.names, epoch)
                now = time.monotonic()
                if now - self.noted > NOTE_EVERY:
                    self.noted = now
                    steps_left = (recipe.epochs - epoch) * steps - done
                    self.run.note(step=done, seconds_left=(now - started) / done * steps_left)
        seconds = time.monotonic() - started
        self.training_seconds += seconds
        return Epoch(
            epoch=epoch + 1,
            steps=steps,
            seconds=seconds,
            images_per_second=steps * recipe.images_per_step / seconds,
            learning_rate=recipe.learning_rate_at(epoch, steps - 1, steps),
            losses=dict(zip(self.step.names, so_far.mean(axis=0, dtype=float).tolist(), strict=True)),
            active=dict(zip(self.step.names[1:], (so_far[:, 1:] != 0).mean(axis=0).tolist(), strict=True)),
        )

    def _features(self, embed: Embed | None = None) -> Features:
        test = self.dataset.split(self.spec.trial).test
        return embed_shots(self.step.network, self.dataset, self.feed.images, test, embed)

    def _scores(self, features: Features) -> dict[str, Metrics]:
        main = [name for name in self.dataset.declared.main_protocols if name in self.scorers]
        return {name: Metrics(**self.scorers[name](features).by_name()) for name in main}


def _check_inputs(spec: RunSpec, sources: Sources) -> None:
    changed = []
    if sources.fingerprint(spec.dataset) != spec.data:
        changed.append("images or splits")
    if spec.masks and not has_masks(sources, spec.dataset, spec.masks):
        changed.append("masks")
    if spec.weights and sources.weights_name(spec.recipe.backbone) != spec.weights:
        changed.append("pretrained weights")
    if changed:
        raise RunFailed(f"The {' and the '.join(changed)} changed after this run was planned. Repeat the command.")
