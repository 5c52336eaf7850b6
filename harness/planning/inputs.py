"""Binds a spec to what it is made from on this machine: its data, masks, weights and code."""

from dataclasses import replace
from functools import cached_property

from harness.base.errors import InputError
from harness.data.masks.sources import SAM, is_from_sam, mask_source
from harness.data.sources import Sources
from harness.planning.revisions import REVISED, standing_for, stored_revision
from harness.spec.imported import Imported
from harness.spec.method import Method
from harness.spec.run import RunSpec
from harness.workspace.run import Run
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
        self._standing: dict[type[Method], dict[Run, list[str]]] = {}  # the runs that stand for its present code

    def bound(self, spec: RunSpec) -> RunSpec:
        data = self.fingerprint("data", spec.dataset)
        if isinstance(spec.method, Imported):
            return replace(spec, data=data, features=self.sources.features_name(spec.method, spec.trial))
        if spec.trained_on:
            model = self.model_of(spec)
            return replace(spec, data=data, model_group=model.group, stored_revision=model.stored_revision)
        if spec.earlier:
            earlier = self.bound(spec.earlier)
            spec = replace(spec, earlier=earlier, earlier_group=earlier.group)
        masks = self.fingerprint("masks", spec.dataset) if spec.method.needs_masks else ""
        spec = replace(spec, data=data, masks=masks, weights=self._weights(spec))
        return replace(spec, stored_revision=self._revision(spec))

    def model_of(self, transferred: RunSpec) -> RunSpec:
        return self.bound(replace(transferred, dataset=transferred.trained_on, trial=1, trained_on="", model_group=""))

    def fingerprint(self, what: str, dataset: str) -> str:
        """`what` is data or masks."""
        if (what, dataset) not in self._fingerprints:
            take = self._masks if what == "masks" else self.sources.fingerprint
            try:
                self._fingerprints[what, dataset] = take(dataset)
            except InputError as error:
                self._fingerprints[what, dataset] = error
        if isinstance(known := self._fingerprints[what, dataset], InputError):
            raise known
        return known

    def _masks(self, dataset: str) -> str:
        """Stored runs keep the name that they know SAM's masks by, until other masks are there."""
        present = mask_source(self.sources, dataset)
        if not is_from_sam(present):
            return present
        data = self.fingerprint("data", dataset)
        with_sam = [run for run in self._runs if run.record.spec.data == data and is_from_sam(run.record.spec.masks)]
        if present == SAM:  # they are not made yet, or no longer kept
            return with_sam[-1].record.spec.masks if with_sam else SAM
        # Earlier formats left the content out of an id. Format 2 noted it with the run, and format 1 nowhere.
        noted = {entry.mask_content for run in with_sam if run.record.spec.masks == SAM for entry in run.environments()}
        is_the_same = noted == {""} or present.removeprefix(f"{SAM}-") in noted
        return SAM if is_the_same else present

    def _weights(self, spec: RunSpec) -> str:
        if uses_weights_option(spec):
            return self.resnet_weights
        return self.sources.weights_name(spec.recipe.backbone) if spec.recipe.pretrained else ""

    def _revision(self, spec: RunSpec) -> int | str | None:
        kind = type(spec.method)
        if kind not in REVISED or REVISED[kind].is_pinned:
            return None
        if kind not in self._standing:
            self._standing[kind] = standing_for(REVISED[kind], self._runs)
        return stored_revision(spec, self._standing[kind])

    @cached_property
    def _runs(self) -> list[Run]:
        return self.workspace.runs() if self.workspace else []
