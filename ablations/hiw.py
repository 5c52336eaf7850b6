"""HIW-Net's Tables 3 to 5 and Figures 6 to 8, all on RegDB, infrared to visible."""

from dataclasses import replace
from functools import partial

from ablations import MAY_COLLAPSE
from harness.methods.agw import AGW
from harness.methods.hiw import HIW
from harness.spec.artifacts import Claim, FigureClaim, Picture, Row, Table, columns, is_best

FULL = HIW()
BASE = HIW(interaction="none", wtdfm=False, shape=False)
RANK_1, MAP = columns("regdb", "i2v")
ON_THE_PERSON = "Share of activation inside the person's mask"
ablation = partial(
    Table,
    columns=columns("regdb", "i2v"),
    repeats_are_trials=True,
    guess="the mean of RegDB's ten trials is our guess at the paper's setting",
)
feature_maps = partial(Picture, draw="activations.feature_maps", dataset="regdb")

# Ten trials of the first row and the last show how hard each trial is, which places the others from two each.
_COMPONENTS = (
    Row("Base", BASE, repeats=10),
    Row("Base+TPFI", replace(BASE, interaction="tpfi")),
    Row("Base+wtDFM", replace(BASE, wtdfm=True)),
    Row("Base+Shape", replace(BASE, shape=True)),
    Row("Base+TPFI+wtDFM", HIW(shape=False)),
    Row("Base+TPFI+Shape", HIW(wtdfm=False)),
    Row("Base+wtDFM+Shape", HIW(interaction="none")),
    Row("Base+TPFI+wtDFM+Shape", FULL, repeats=10),
)
TABLE_3 = ablation(
    id="hiw/table3",
    title="Component ablation",
    ticks=("TPFI", "wtDFM", "Shape"),
    rows=_COMPONENTS,
    claims=(
        Claim("TPFI helps", "Base+TPFI", ("Base",), RANK_1),
        Claim("wtDFM helps", "Base+wtDFM", ("Base",), RANK_1),
        Claim("Shapes help", "Base+Shape", ("Base",), RANK_1),
        Claim("wtDFM and shapes complement each other", "Base+wtDFM+Shape", ("Base+wtDFM", "Base+Shape"), RANK_1),
        is_best("All three modules together are best", "Base+TPFI+wtDFM+Shape", _COMPONENTS, RANK_1),
        Claim("TPFI raises mAP", "Base+TPFI", ("Base",), MAP),
        Claim("wtDFM raises mAP", "Base+wtDFM", ("Base",), MAP),
        Claim("Shapes raise mAP", "Base+Shape", ("Base",), MAP),
        is_best("All three modules together have the best mAP", "Base+TPFI+wtDFM+Shape", _COMPONENTS, MAP),
    ),
    notes=("The prose gives numbers for six of the eight combinations, as gains over the baseline.",),
)

# One run a row draws these two sweeps: the prose gives no gap in either that repeats could test.
_KERNELS = tuple(Row(f"{a}x{a}+{b}x{b}", HIW(kernels=(a, b)), repeats=1) for a, b in ((3, 5), (3, 7), (5, 7)))
TABLE_4 = ablation(
    id="hiw/table4",
    title="Wavelet kernel sizes",
    rows=_KERNELS,
    kind="sweep",
    claims=(is_best("Kernels 3 and 5 are best", "3x3+5x5", _KERNELS, RANK_1),),
    notes=("The prose's list of pairs is garbled. These three are our reading of it.",),
)

_WEIGHTS = tuple(
    Row(f"alpha_s={s} alpha_m={1 - s:.1f}", HIW(shape_weight=s), repeats=1) for s in (0.1, 0.2, 0.3, 0.4, 0.5)
)
TABLE_5 = ablation(
    id="hiw/table5",
    title="The weight of the shape loss",
    rows=_WEIGHTS,
    plot="lines",
    kind="sweep",
    claims=(is_best("A shape weight of 0.1 is best", "alpha_s=0.1 alpha_m=0.9", _WEIGHTS, RANK_1),),
    notes=("The prose names the weights 0.1 to 0.3. We go on to 0.5.",),
)

FIGURE_6 = feature_maps(
    id="hiw/fig6",
    title="Feature maps with and without the primitive feature",
    rows=(
        Row("Primitive feature", FULL, layer="backbone.stems.{modality}"),
        Row("Second-order interaction", HIW(interaction="input"), layer="interactions.-1"),
        Row("TPFI", FULL, layer="interactions.-1"),
    ),
    first_trial_only=False,
    repeats_are_trials=True,
    claims=(Claim("The primitive feature helps", "TPFI", ("Second-order interaction",), RANK_1),),
    figure_claims=(FigureClaim("TPFI keeps more of the person", ON_THE_PERSON, "TPFI", "Second-order interaction"),),
)
FIGURE_7 = feature_maps(
    id="hiw/fig7",
    title="Feature maps without and with wtDFM",
    rows=(Row("Without wtDFM", HIW(wtdfm=False), layer="interactions.-1"), Row("With wtDFM", FULL, layer="expansion")),
    figure_claims=(FigureClaim("wtDFM looks more at the person", ON_THE_PERSON, "With wtDFM", "Without wtDFM"),),
)
FIGURE_8 = feature_maps(
    id="hiw/fig8",
    title="Feature maps by shape weight",
    rows=tuple(Row(f"Shape weight {s}", HIW(shape_weight=s), layer="expansion") for s in (0.1, 0.2, 0.3)),
    figure_claims=(
        FigureClaim(
            "More shape weight looks more at the person", ON_THE_PERSON, "Shape weight 0.3", "Shape weight 0.1"
        ),
    ),
)

ABLATIONS = (TABLE_3, TABLE_4, TABLE_5, FIGURE_6, FIGURE_7, FIGURE_8)

ASSUMPTIONS = (
    ablation(
        id="hiw/assumptions",
        title="Other readings of HIW-Net",
        rows=(Row("Our reading", FULL), *(Row(other.text, FULL.under(other.name)) for other in HIW.readings)),
        kind="readings",
        notes=(MAY_COLLAPSE,),
    ),
    ablation(
        id="hiw/assumptions-baseline",
        title="Other readings of HIW-Net's baseline",
        rows=(Row("Our reading", BASE), Row("AGW", AGW())),
        kind="readings",
    ),
)
