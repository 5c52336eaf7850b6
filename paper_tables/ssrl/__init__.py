"""SSRL, with its Tables 1, 2 and 6, and Figures 1 to 7."""

from dataclasses import replace
from pathlib import Path

from ablations.ssrl import ABLATIONS, ASSUMPTIONS, BASE, DUAL_BRANCH, FULL
from harness.methods.agw import AGW
from harness.methods.caj import CAJ
from harness.methods.deen import DEEN
from harness.methods.hiw import HIW
from harness.spec.artifacts import Column, FigureClaim, Picture, Row, Table, columns, is_best, quoted
from harness.spec.paper import Paper
from paper_tables.ssrl.inconsistencies import INCONSISTENCIES

METRICS = "rank1 rank10 map"

_ROWS_1 = (
    *quoted("Zero-Pad cmGAN HSME Hi-CMD DDAG"),
    Row("AGW", AGW(), role="control"),
    *quoted("NFS MSO MCLNet SMCL"),
    Row("ADP", CAJ(), role="rival"),
    *quoted("MPANet PIC MID SPOT FMCNet DART MMN DCLNet CIFT† MAUM"),
    Row("DEEN", DEEN(), role="control"),
    Row("SSRL", FULL, published_as="SSRL(ours)"),
)
_ON_SYSU = columns("sysu", "all indoor", METRICS)
TABLE_1 = Table(
    id="ssrl/table1",
    title="Comparison on SYSU-MM01 and RegDB",
    rows=_ROWS_1,
    columns=_ON_SYSU + columns("regdb", "v2i i2v", METRICS),
    kind="comparison",
    claims=(
        is_best("SSRL is the state of the art on SYSU-MM01", "SSRL", _ROWS_1, _ON_SYSU[0]),
        replace(
            is_best("SSRL is second best on most of SYSU-MM01's measures", "SSRL", _ROWS_1, _ON_SYSU[0]),
            place=2,
            also=_ON_SYSU[1:],
        ),
        *(
            is_best(f"SSRL leads in {c.title} on RegDB, {c.protocol_title}", "SSRL", _ROWS_1, c)
            for c in columns("regdb", "v2i i2v", "rank1 rank10")
        ),
        replace(is_best("SSRL is second best in indoor Rank-10", "SSRL", _ROWS_1, _ON_SYSU[4]), place=2),
    ),
    notes=(
        "The paper claims the state of the art on SYSU-MM01, but DEEN leads every one of its own columns. For its "
        "other statement we take three of the six measures as most, since that is what its table shows.",
    ),
)
HEADLINE = Table(
    id="ssrl/headline",
    title="Its main number",
    rows=_ROWS_1[-1:],
    columns=columns("sysu", "all"),
    kind="comparison",
    published_in=TABLE_1.id,
)

_ROWS_2 = (
    *quoted("DDAG DDAG*"),
    Row("AGW", AGW(), role="control"),
    *quoted("LbA LbA* AGW*"),
    Row("CAJ", CAJ(), role="rival"),
    *quoted("DART MMN"),
    Row("DEEN", DEEN(), role="control"),
    Row("SSRL", FULL, published_as="SRRL(ours)"),
)
TABLE_2 = Table(
    id="ssrl/table2",
    title="Comparison on LLCM",
    rows=_ROWS_2,
    columns=columns("llcm", "i2v v2i", METRICS),
    kind="comparison",
    notes=("A star means trained with random erasing.", "The paper does not claim the lead on LLCM."),
)

TABLE_6 = Table(
    id="ssrl/table6",
    title="Multiply-adds and parameters",
    rows=(
        Row("Base", BASE, dataset="sysu"),
        Row("Ours", FULL, dataset="sysu"),
        Row("HIW-Net for SYSU-MM01", HIW(), dataset="sysu"),
        Row("HIW-Net for RegDB", HIW(), dataset="regdb"),
        Row("DEEN", DEEN(), dataset="sysu"),
        Row("AGW", AGW(), dataset="sysu"),
    ),
    columns=(
        Column("", "", "gmacs"),
        Column("", "", "params_m"),
        Column("", "", "params_one_classifier_m", published_as="params_m"),
        Column("", "", "images_per_second"),
    ),
    fitted=("params_m", "params_one_classifier_m"),
    notes=(
        "The parameter counts are fitted: we chose SSRL's heads to match them, so their agreement is no test.",
        "Counted from the full-size models under every profile.",
        "Multiply-adds are those of convolutions and matrix products, for embedding one visible and one infrared "
        "image. HIW-Net and DEEN embed each image twice, once flipped.",
        "The paper's 84.33M parameters for the full model is its count with one of its three sets of classifiers.",
    ),
)

BASE_AND_FULL = (Row("Base", BASE), Row("SSRL", FULL))
ARTIFACTS = (
    TABLE_1,
    TABLE_2,
    TABLE_6,
    Picture(id="ssrl/fig1", title="Grayscale conversion", draw="examples.grayscale", dataset="sysu"),
    Picture(
        id="ssrl/fig2",
        title="Architecture",
        draw="paper_tables.ssrl.figures.architecture",
        rows=(Row("SSRL", FULL, dataset="sysu"),),
    ),
    Picture(
        id="ssrl/fig3",
        title="Intra-class aggregation, before and after training",
        draw="paper_tables.ssrl.figures.aggregation",
        dataset="sysu",
        shows_people=False,
        rows=(Row("SSRL", FULL),),
    ),
    Picture(
        id="ssrl/fig4",
        title="Inter-class separation, before and after training",
        draw="paper_tables.ssrl.figures.separation",
        dataset="sysu",
        shows_people=False,
        rows=(Row("SSRL", FULL),),
    ),
    Picture(
        id="ssrl/fig5",
        title="Rank-10 retrieval",
        draw="examples.retrieval",
        dataset="sysu",
        rows=BASE_AND_FULL,
        figure_claims=(FigureClaim("SSRL retrieves more true matches", "True matches shown", "SSRL", "Base"),),
    ),
    Picture(
        id="ssrl/fig6",
        title="Grad-CAM by stripe",
        draw="activations.stripe_attention",
        dataset="sysu",
        rows=(
            Row("Base", BASE, layer="trunks.{modality}"),
            Row("Specific branch", FULL, layer="trunks.{modality}"),
            Row("Shared branch", FULL, layer="trunks.shared"),
        ),
        figure_claims=tuple(
            FigureClaim(f"The {branch.lower()} looks more at the person", "Share of activation", branch, "Base")
            for branch in ("Specific branch", "Shared branch")
        ),
    ),
    Picture(
        id="ssrl/fig7",
        title="t-SNE of ten test identities",
        draw="distributions.tsne",
        dataset="sysu",
        rows=(Row("Without IAL and ISL", DUAL_BRANCH), Row("SSRL", FULL)),
        figure_claims=(FigureClaim("IAL and ISL cluster people better", "Silhouette", "SSRL", "Without IAL and ISL"),),
    ),
)

PAPER = Paper(
    id="ssrl",
    title="SSRL",
    doi="10.1007/s44267-023-00032-9",
    artifacts=ARTIFACTS,
    ablations=ABLATIONS,
    assumptions=ASSUMPTIONS,
    headline=(HEADLINE,),
    published=(Path(__file__).with_name("published.csv"),),
    published_from="Its numbers were read from the authors' manuscript.",
    inconsistencies=INCONSISTENCIES,
)
