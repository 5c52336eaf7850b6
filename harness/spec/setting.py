"""The conditions of a set of results."""

from dataclasses import dataclass

from harness.base.files import digest
from harness.base.serialisation import encode
from harness.spec.run import IMAGENET

PROFILE_DEPARTURES = frozendict(
    quick="a short schedule",
    demo="small models and a short schedule",
    imported="a checkpoint trained elsewhere",
)


@dataclass(frozen=True, kw_only=True)
class Setting:
    """Results of different settings are never shown or averaged together."""

    profile: str = "paper"
    generated: bool = False
    dataset: str = ""  # shown name, where it is not the declared one
    manifest: str = ""  # tells apart two manifests with one name
    changes: tuple[str, ...] = ()  # as typed after --set
    row: str = ""  # the one row that those changes were applied to
    precision: str = "mixed"
    weights: str = IMAGENET
    reading: str = ""  # another reading of a paper is still a reproduction of it
    validates: bool = False

    @property
    def key(self) -> str:
        values = encode(self)
        for name in ("reading", "validates"):  # so that pages keep the names that they had before there were these
            if not values[name]:
                del values[name]
        return f"{self.profile}-{digest(values)[:8]}"

    @property
    def departures(self) -> list[str]:
        """Lists each reason that these numbers are not a reproduction."""
        reasons = []
        if self.validates:
            reasons.append("scored on validation identities, and trained without them")
        if self.profile in PROFILE_DEPARTURES:
            reasons.append(PROFILE_DEPARTURES[self.profile])
        if self.generated:
            reasons.append("generated images")
        if self.dataset:
            reasons.append(f"run on {self.dataset}")
        if self.changes:
            reasons.append(f"changed: {' '.join(self.changes)}")
        if self.weights != IMAGENET:
            reasons.append("other pretrained weights")
        return reasons

    @property
    def is_on_published_data(self) -> bool:
        return not (self.generated or self.dataset or self.validates)

    @property
    def is_reproduction(self) -> bool:
        return not self.departures

    @property
    def title(self) -> str:
        parts = [f"{self.profile.capitalize()} profile", self.dataset, *self.changes, self.row]
        if self.validates:
            parts.append("validation")
        if self.precision != "mixed":
            parts.append(self.precision)
        if self.weights != IMAGENET:
            parts.append("own weights")
        if self.reading:
            parts.append(f"reading {self.reading}")
        return ", ".join(filter(None, parts))

    @property
    def notice(self) -> str:
        return f"Not a reproduction: {'; '.join(self.departures)}." if self.departures else ""
