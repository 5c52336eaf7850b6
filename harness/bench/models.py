"""The models that are timed, by the names that `bench` takes."""

from harness.methods.agw import AGW
from harness.methods.caj import CAJ
from harness.methods.deen import DEEN
from harness.methods.dns import DNS
from harness.methods.hct import HCT
from harness.methods.hiw import HIW
from harness.methods.pmt import PMT
from harness.methods.ssrl import SSRL
from harness.spec.method import Method
from harness.spec.profiles import recipe_for
from harness.spec.run import RunSpec

MODELS: dict[str, tuple[Method, str]] = {
    "ssrl": (SSRL(), "sysu"),
    "hiw-regdb": (HIW(), "regdb"),
    "hiw-sysu": (HIW(), "sysu"),
    "deen": (DEEN(), "sysu"),
    **{kind.name: (kind(), "sysu") for kind in (AGW, HCT, CAJ, DNS, PMT)},
}
NIGHT_PARTS = ("ssrl", "hiw-regdb")  # all that `ablations` trains


def spec_of(part: str, profile: str) -> RunSpec:
    method, dataset = MODELS[part]
    return RunSpec(method=method, recipe=recipe_for(method, dataset, profile), dataset=dataset, data="")
