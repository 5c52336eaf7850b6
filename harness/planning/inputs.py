"""Binds a spec to what it is made from on this machine: its data, masks, weights and code."""

from dataclasses import replace

from harness.base.errors import InputError
from harness.data.masks.sources import mask_source
from harness.data.sources import Sources
from harness.planning.revisions import code_digest, stored_revision
from harness.spec.imported import Imported
from harness.spec.method import Method
from harness.spec.run import RunSpec
from harness.workspace.store import Workspace


def uses_weights_option(spec: RunSpec) -> bool:
    """`--weights` stands in for our ResNet-50, and for no other backbone."""
    return spec.recipe.pretrained and not spec.recipe.backbone and not isinstance(spec.method, Imported)


class Inputs:
    """Each fingerprint is taken once, and what is wrong with an input is found once, however many rows need it."""

    def __init__(self, sources: Sources, workspace: Workspace | None) -> None:
        self.sources = sources
        self.workspace = workspace
        self.resnet_weights = sources.weights_name()
        self._fingerprints: dict[tuple[str, str], str | InputError] = {}
        self._revisions: dict[str, int | str | None] = {}

    def bound(self, spec: RunSpec) -> RunSpec:
        data = self.fingerprint("data", spec.dataset)
        if isinstance(spec.method, Imported):
            return replace(spec, data=data, features=self.sources.features_name(spec.method, spec.trial))
        if spec.trained_on:
            model = self.model_of(spec)
            return replace(spec, data=data, model_group=model.group, stored_revision=model.stored_revision)
        masks = self.fingerprint("masks", spec.dataset) if spec.method.needs_masks else ""
        weights = self._weights(spec)
        return replace(spec, data=data, masks=masks, weights=weights, stored_revision=self._revision(spec.method))

    def model_of(self, transferred: RunSpec) -> RunSpec:
        return self.bound(replace(transferred, dataset=transferred.trained_on, trial=1, trained_on="", model_group=""))

    def fingerprint(self, what: str, dataset: str) -> str:
        """`what` is data or masks."""
        if (what, dataset) not in self._fingerprints:
            take = mask_source if what == "masks" else type(self.sources).fingerprint
            try:
                self._fingerprints[what, dataset] = take(self.sources, dataset)
            except InputError as error:
                self._fingerprints[what, dataset] = error
        if isinstance(known := self._fingerprints[what, dataset], InputError):
            raise known
        return known

    def _weights(self, spec: RunSpec) -> str:
        if uses_weights_option(spec):
            return self.resnet_weights
        return self.sources.weights_name(spec.recipe.backbone) if spec.recipe.pretrained else ""

    def _revision(self, method: Method) -> int | str | None:
        if method.name not in self._revisions:
            runs = self.workspace.runs() if self.workspace and code_digest(method) else []
            self._revisions[method.name] = stored_revision(method, (run.record for run in runs))
        return self._revisions[method.name]
