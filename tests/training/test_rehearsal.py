"""The trial step, and the profile `quick`, which users run first."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from harness import CAJ, DNS, HCT, PMT, InputError, Method, Neck, Network, TwoStreamResNet, load_model
from harness.data.masks.sources import mask_source
from harness.data.sources import Sources
from harness.methods.agw import AGW
from harness.methods.deen import DEEN
from harness.methods.hiw import HIW
from harness.methods.ssrl import SSRL
from harness.spec.profiles import under_profile
from harness.spec.run import IMAGENET, RunSpec
from harness.training import loop
from harness.training.ladder import inductor
from harness.training.rehearsal import rehearse
from tests.helpers import SHARED, choose_unfolded, needs_real_crops, short_spec, train_here


@dataclass(frozen=True)
class Careless(Method):
    name = "careless"
    mistake: str = ""

    def build(self, setup):
        return CarelessNetwork(self.mistake, setup)


class CarelessNetwork(Network):
    def __init__(self, mistake, setup):
        super().__init__()
        self.mistake = mistake
        self.backbone = TwoStreamResNet(setup)
        stems = self.backbone.stems
        stems["infrared"].load_state_dict(stems["visible"].state_dict())  # as pretrained ones are
        self.neck = Neck(self.backbone.width, setup.classes)
        self.constant = torch.ones(3)
        self.bank = torch.zeros(())

    def loss_terms(self, batch):
        self.last = self.backbone(batch.images()).mean(dim=(2, 3))  # kept for after_update, which is no mistake
        return {"identity": self.neck.identity_loss(self.last, batch.labels)}

    def before_epoch(self, epoch, training_set):
        self.bank.add_(self.mistake == "bank in the hook")

    def after_update(self, batch):
        if self.mistake == "bank after an update":
            self.bank = 0.9 * self.bank + self.last.mean()

    def embed(self, images, infrared):
        pooled = self.backbone(images, None if self.mistake == "no modality" else infrared).mean(dim=(2, 3))
        return self.neck(pooled - pooled.mean(dim=0) if self.mistake == "batch statistics" else pooled)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("no modality", "gives one image different features"),
        ("batch statistics", "gives one image different features"),
        ("bank in the hook", "changes bank in training"),
        ("bank after an update", "changes bank in training"),
    ],
)
def test_the_trial_refuses_what_would_only_give_wrong_scores(mistake, words, manifest, workspace):
    sources = Sources(workspace.cache, manifest=manifest)
    with pytest.raises(InputError, match=words):
        rehearse(short_spec(sources, Careless(mistake)), sources, torch.device("cpu"))


@pytest.mark.parametrize(
    "method", [Careless(), SSRL(), HIW(), DEEN(), AGW(), HCT(), CAJ(), DNS(), PMT()], ids=lambda m: m.name
)
def test_the_trial_passes_sound_methods(method, manifest, workspace):
    sources = Sources(workspace.cache, manifest=manifest)
    assert "identity" in rehearse(short_spec(sources, method), sources, torch.device("cpu"))


@pytest.mark.parametrize("method", [SSRL(), HIW(), DEEN(), AGW()], ids=lambda method: method.name)
def test_quick_is_the_recipes_first_steps_at_its_first_learning_rate(method):
    recipe = method.recipe("sysu")
    quick = under_profile(recipe, "quick")
    assert [quick.learning_rate_at(epoch) for epoch in range(quick.epochs)] == [0.01] * 5
    assert quick.epochs * quick.steps_per_epoch <= recipe.steps(22_258, 11_909)
    schedule = ("epochs", "steps_per_epoch", "learning_rate", "warmup_epochs", "decay_epochs")
    assert replace(quick, **{name: getattr(recipe, name) for name in schedule}) == recipe


@pytest.mark.slow
@needs_real_crops
@pytest.mark.parametrize("method", [SSRL(), HIW()], ids=lambda method: method.name)
def test_a_pretrained_model_learns_real_images_through_the_compiled_step(method, workspace, monkeypatch):
    def compiled(workspace, run, spec, feed, step, **_):
        next(feed.epoch(spec.seed, 0))
        return choose_unfolded(step, inductor)

    monkeypatch.setattr(loop, "may_compile", lambda *_: True)
    monkeypatch.setattr(loop, "choose_rung_for_run", compiled)
    sources = Sources(workspace.cache, manifest=SHARED / "real/manifest.csv")
    spec = RunSpec(
        method=method,
        recipe=replace(under_profile(method.recipe("manifest"), "quick"), image_height=96, image_width=48),
        dataset="manifest",
        profile="quick",
        data=sources.fingerprint("manifest"),
        masks=mask_source(sources, "manifest") if method.needs_masks else "",
        weights=IMAGENET,
    )
    run, outcome = train_here(workspace, sources, spec)
    torch.set_num_threads(1)
    identity = [epoch.losses["identity"] for epoch in run.history()]
    scores = run.result().scores["i2v"]
    print(f"Identity loss by epoch: {identity}. mAP {scores.map:.1f}, against chance {scores.chance.map:.1f}.")
    assert outcome.state == "finished"
    assert run.environments()[0].compiled
    assert identity[-1] < identity[0] / 2
    # Eleven identities cannot teach it to match new ones across modalities, so its own show that it has learnt to.
    dataset = sources.dataset("manifest")
    model = load_model(run.weights_file)
    visible, infrared = dataset.by_modality(dataset.split(1).train).values()
    gallery = model.embed([dataset.files[shot] for shot in visible], infrared=False)
    queries = model.embed([dataset.files[shot] for shot in infrared], infrared=True)
    identities = np.array([shot.person for shot in dataset.shots])
    nearest = (queries @ gallery.T).argmax(axis=1)
    assert np.mean(identities[visible][nearest] == identities[infrared]) > 0.9
