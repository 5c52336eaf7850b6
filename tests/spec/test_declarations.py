"""A wrong value in a declaration is refused when it is made."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from harness import Claim, Column, Dataset, InputError, Method, Paper, Picture, Protocol, Recipe, Row, Table, columns
from harness.data.datasets import REGDB
from harness.methods.hiw import HIW
from harness.methods.ssrl import SSRL

RANK_1 = Column("sysu", "all", "rank1")
TABLE = Table(id="mine/table1", title="", rows=(Row("A", SSRL()),), columns=(RANK_1,))


class Unnamed(SSRL):
    pass


@dataclass(frozen=True)
class Forgetful(Method):
    name = "forgetful"
    size: int = 1

    def __post_init__(self):  # without super()
        assert self.size > 0


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: HIW(interaction="TPFI"), "no interaction called 'TPFI'. Did you mean 'tpfi'"),
        (lambda: SSRL(ial_over_people="avg"), "Choose from: mean, sum"),
        (lambda: replace(SSRL(), isl_cos="distanse"), "Did you mean 'distance'"),
        (lambda: SSRL(ial="false"), "SSRL's ial takes bool, not 'false'"),
        (lambda: SSRL(stripes=6.5), "takes int"),
        (lambda: SSRL(isl_margin=float("nan")), "takes float, not nan"),
        (lambda: HIW(kernels=(3, 5, 7)), r"takes tuple\[int, int\]"),
        (lambda: Forgetful(size="2"), "takes int"),
        (Unnamed, "Unnamed needs @dataclass"),
        (lambda: Recipe(resize_filter="Lanczos"), "Did you mean 'lanczos'"),
        (lambda: Recipe(decay_epochs=20), "takes tuple"),
        (lambda: type("Cosine", (Recipe,), {"learning_rate_at": lambda self, epoch: 1}), "Cosine subclasses Recipe"),
        (lambda: type("Twin", (Forgetful,), {"name": "forgetful"}), "'forgetful' is taken"),
        (lambda: Row("A", SSRL), "Row's method takes Method | None"),
        (lambda: Claim("text", "A", "B", RANK_1), "over takes tuple"),
        (lambda: Claim("text", "A", ("A",), RANK_1), "against itself"),
        (lambda: columns("sysu", "indor"), "Did you mean 'indoor'"),
        (lambda: replace(RANK_1, dataset="regdb"), "no RegDB protocol 'all'"),
        (lambda: replace(TABLE, plot="line"), "Did you mean 'lines'"),
        (lambda: replace(TABLE, rows=()), "needs rows and columns"),
        (lambda: Picture(id="mine/fig1", title="", draw=print), "defined with def"),
        (lambda: Protocol("all", "", True, draws="random"), "Choose from: none, seeded, official"),
        (lambda: Protocol("all", "", True, cameras=(1, 2)), "cameras takes tuple"),
        (lambda: Protocol("all", "", True, ignores="same camera"), "ignores takes"),
        (lambda: Dataset(name="regdb", title="Mine", read=print, protocols=REGDB.protocols), "'regdb' is taken"),
        (lambda: replace(REGDB, name="mine", main_protocols=("all",)), "no RegDB protocol 'all'"),
        (lambda: Paper(id="other", title="", artifacts=(TABLE,)), "must begin with its paper's"),
    ],
)
def test_a_wrong_value_is_refused_with_the_nearest_right_one(declare, message):
    with pytest.raises(InputError, match=message):
        declare()


def test_lists_and_numpy_numbers_mean_what_they_say():
    assert HIW(kernels=[3, np.int64(7)], shape_weight=np.linspace(0, 1, 5)[1]) == HIW(kernels=(3, 7), shape_weight=0.25)
    assert replace(TABLE, rows=list(TABLE.rows)) == TABLE
