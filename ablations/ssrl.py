"""SSRL's Tables 3 to 5 and Figures 8 to 10, all on SYSU-MM01, all search, single-shot."""

from dataclasses import replace

from ablations import MAY_COLLAPSE
from harness.methods.ssrl import SSRL
from harness.spec.artifacts import Claim, Column, Row, Table, columns, is_best

FULL = SSRL()
DUAL_BRANCH = SSRL(ial=False, isl=False)
BASE = SSRL(branches="specific", ial=False, isl=False)
COLUMNS = columns("sysu", "all", "rank1 rank10 map")
RANK_1 = Column("sysu", "all", "rank1")

TABLE_3 = Table(
    id="ssrl/table3",
    title="Component ablation",
    columns=COLUMNS,
    ticks=("Base", "DB", "IAL", "ISL"),
    rows=(
        Row("Base", BASE),
        Row("Base+DB", DUAL_BRANCH),
        Row("Base+DB+IAL", SSRL(isl=False)),
        Row("Base+DB+ISL", SSRL(ial=False)),
        Row("Base+DB+IAL+ISL", FULL),
    ),
    claims=(
        Claim("The dual branch helps", "Base+DB", ("Base",), RANK_1),
        Claim("The dual branch raises mAP", "Base+DB", ("Base",), Column("sysu", "all", "map")),
        Claim("IAL and ISL help", "Base+DB+IAL+ISL", ("Base+DB",), RANK_1, ("ial", "isl")),
        Claim("IAL helps", "Base+DB+IAL", ("Base+DB",), RANK_1, ("ial",)),
        Claim("ISL helps", "Base+DB+ISL", ("Base+DB",), RANK_1, ("isl",)),
        Claim(
            "IAL and ISL together beat either alone",
            "Base+DB+IAL+ISL",
            ("Base+DB+IAL", "Base+DB+ISL"),
            RANK_1,
            ("ial", "isl"),
        ),
    ),
)

TABLE_4 = Table(
    id="ssrl/table4",
    title="One branch or two",
    columns=COLUMNS,
    rows=(
        Row("Specific Branch", BASE),
        Row("Shared Branch", replace(BASE, branches="shared")),
        Row("Dual-Branch", DUAL_BRANCH),
    ),
    claims=(Claim("Two branches beat one", "Dual-Branch", ("Specific Branch", "Shared Branch"), RANK_1),),
)

_AUXILIARY = (
    Row("Base", BASE),
    Row("Base + X modality", replace(BASE, auxiliary="x")),
    Row("Base + Gray modality", replace(BASE, auxiliary="gray")),
    Row("Ours", DUAL_BRANCH),
)
TABLE_5 = Table(
    id="ssrl/table5",
    title="Auxiliary modalities",
    columns=COLUMNS,
    rows=_AUXILIARY,
    claims=(is_best("The dual branch beats an X or a gray modality", "Ours", _AUXILIARY, RANK_1),),
)

WEIGHTS = (0.5, 1.0, 1.5, 2.0, 3.0)
# One run a row draws these two sweeps: the best point of each leads by less than the noise between runs.
_LAMBDA_2 = tuple(Row(f"lambda2={weight}", SSRL(ial_weight=weight), repeats=1) for weight in WEIGHTS)
FIGURE_8 = Table(
    id="ssrl/fig8",
    title="The weight of IAL, λ2",
    columns=columns("sysu", "all"),
    rows=_LAMBDA_2,
    plot="lines",
    kind="sweep",
    # We average IAL where Eq. 6 sums it, so our λ2 is on another scale than the paper's.
    claims=(replace(is_best("λ2 = 1 is best", "lambda2=1.0", _LAMBDA_2, RANK_1, "ial"), needs_reading="ial-summed"),),
)

_LAMBDA_3 = tuple(Row(f"lambda3={weight}", SSRL(isl_weight=weight), repeats=1) for weight in WEIGHTS)
FIGURE_9 = Table(
    id="ssrl/fig9",
    title="The weight of ISL, λ3",
    columns=columns("sysu", "all"),
    rows=_LAMBDA_3,
    plot="lines",
    kind="sweep",
    claims=(is_best("λ3 = 2 is best", "lambda3=2.0", _LAMBDA_3, RANK_1, "isl"),),
)

_PARTS = tuple(Row(f"p={parts}", SSRL(stripes=parts)) for parts in (2, 3, 6, 9))
FIGURE_10 = Table(
    id="ssrl/fig10",
    title="The number of parts, p",
    columns=columns("sysu", "all"),
    rows=_PARTS,
    plot="lines",
    kind="sweep",
    claims=(is_best("Six parts are best", "p=6", _PARTS, RANK_1),),
)

ABLATIONS = (TABLE_3, TABLE_4, TABLE_5, FIGURE_8, FIGURE_9, FIGURE_10)

ASSUMPTIONS = (
    Table(
        id="ssrl/assumptions",
        title="Other readings of SSRL",
        columns=COLUMNS,
        rows=(Row("Our reading", FULL), *(Row(other.text, FULL.under(other.name)) for other in SSRL.readings)),
        kind="readings",
        notes=(MAY_COLLAPSE,),
    ),
)
