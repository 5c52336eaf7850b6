"""HIW-Net, with its Tables 1 and 2, and Figures 1 to 5 and 9 to 11."""

from dataclasses import replace
from pathlib import Path

from ablations.hiw import ABLATIONS, ASSUMPTIONS, BASE, FULL
from harness.methods.agw import AGW
from harness.methods.deen import DEEN
from harness.methods.dns import DNS
from harness.methods.pmt import PMT
from harness.spec.artifacts import Column, FigureClaim, Picture, Row, Table, columns, is_best, quoted
from harness.spec.paper import Paper
from paper_tables.hiw.inconsistencies import INCONSISTENCIES

METRICS = "rank1 rank10 rank20 map"
ONLY_PROSE = (
    "Only the paper's prose was available, not its tables. A rival's number here is quoted from another source, and "
    "may differ from the one that the paper prints. Supply the journal's table with --published."
)

_ROWS = (
    Row("AGW", AGW(), role="control"),
    *quoted("FMCNet SGIEL"),
    Row("DEEN", DEEN(), role="control"),
    Row("PMT", PMT(), role="rival"),
    *quoted("AGMNet LCNL MCJA DCPLNet MPMN PMCM CSDN MIP AGCC RCC"),
    Row("DNS", DNS(), role="rival"),
    *quoted("MSCMNet LAReViT"),
    Row("HIW-Net", FULL),
)
_ITS_RIVALS = _ROWS[1:-1]  # AGW is our addition
TABLE_1 = Table(
    id="hiw/table1",
    title="Comparison on RegDB",
    rows=_ROWS,
    columns=columns("regdb", "v2i i2v", METRICS),
    kind="comparison",
    claims=(
        is_best(
            "HIW-Net beats its rivals on RegDB, visible to infrared",
            "HIW-Net",
            _ITS_RIVALS,
            Column("regdb", "v2i", "rank1"),
        ),
        is_best(
            "HIW-Net beats its rivals on RegDB, infrared to visible",
            "HIW-Net",
            _ITS_RIVALS,
            Column("regdb", "i2v", "rank1"),
        ),
        replace(
            is_best("HIW-Net is second best in mAP on RegDB", "HIW-Net", _ITS_RIVALS, Column("regdb", "i2v", "map")),
            place=2,
        ),
    ),
    notes=(ONLY_PROSE,),
)


def _under_both_galleries(search: str) -> tuple[Column, ...]:
    single_shot = columns("sysu", search, METRICS)
    return single_shot + tuple(replace(c, protocol=f"{search}-full", published_as=search) for c in single_shot)


_RUNNER_UP = Row("(second best)")  # all that we know of the rivals' numbers as the paper prints them
TABLE_2 = Table(
    id="hiw/table2",
    title="Comparison on SYSU-MM01",
    rows=(*_ROWS[:-1], _RUNNER_UP, _ROWS[-1]),
    columns=_under_both_galleries("all") + _under_both_galleries("indoor"),
    kind="comparison",
    claims=(
        is_best(
            "HIW-Net beats its rivals on SYSU-MM01, all search", "HIW-Net", [_RUNNER_UP], Column("sysu", "all", "rank1")
        ),
        is_best(
            "HIW-Net beats its rivals on SYSU-MM01, indoor", "HIW-Net", [_RUNNER_UP], Column("sysu", "indoor", "rank1")
        ),
        *(
            is_best(f"HIW-Net leads in {c.title} on SYSU-MM01, {c.protocol_title}", "HIW-Net", [_RUNNER_UP], c)
            for c in (*columns("sysu", "all", "rank10 rank20"), *columns("sysu", "indoor", "rank10 map"))
        ),
    ),
    notes=(
        ONLY_PROSE,
        "The paper describes a gallery of every visible image, while its rivals' numbers are single-shot. Its own row "
        "is set against both.",
        "'(second best)' is HIW-Net less the margin that the prose states. It is not a printed row.",
    ),
)

HEADLINE = Table(
    id="hiw/headline",
    title="Its main number, beside DEEN's under both galleries",
    rows=(Row("DEEN", DEEN(), role="control"), _ROWS[-1]),
    columns=tuple(column for column in _under_both_galleries("all") if column.metric == "rank1"),
    kind="comparison",
    published_in=TABLE_2.id,
    notes=TABLE_2.notes[1:2],
)

BASE_AND_FULL = (Row("Baseline", BASE), Row("HIW-Net", FULL))
_SCHEMATIC = (Row("HIW-Net", FULL, dataset="sysu"),)
ARTIFACTS = (
    TABLE_1,
    TABLE_2,
    Picture(
        id="hiw/fig1",
        title="The modality gap, before and after training",
        draw="sketches.modality_gap",
        dataset="regdb",
        rows=(Row("HIW-Net", FULL),),
    ),
    Picture(id="hiw/fig2", title="The modules' roles", draw="paper_tables.hiw.figures.wtdfm", rows=_SCHEMATIC),
    Picture(
        id="hiw/fig3",
        title="Shape masks from two sources",
        draw="examples.masks",
        dataset="regdb",
    ),
    Picture(id="hiw/fig4", title="Architecture", draw="paper_tables.hiw.figures.architecture", rows=_SCHEMATIC),
    Picture(
        id="hiw/fig5",
        title="Third-order primitive feature interaction",
        draw="paper_tables.hiw.figures.tpfi",
        rows=_SCHEMATIC,
    ),
    Picture(
        id="hiw/fig9",
        title="Distances within and between identities",
        draw="distributions.distances",
        dataset="sysu",
        figure_claims=(FigureClaim("HIW-Net widens the gap", "Gap between the mean distances", "HIW-Net", "Baseline"),),
        rows=BASE_AND_FULL,
    ),
    Picture(
        id="hiw/fig10",
        title="t-SNE of ten test identities",
        draw="distributions.tsne",
        dataset="sysu",
        rows=BASE_AND_FULL,
        figure_claims=(FigureClaim("HIW-Net clusters people better", "Silhouette", "HIW-Net", "Baseline"),),
    ),
    Picture(
        id="hiw/fig11",
        title="Rank-10 retrieval",
        draw="examples.retrieval",
        dataset="sysu",
        figure_claims=(
            FigureClaim("HIW-Net retrieves more true matches", "True matches shown", "HIW-Net", "Baseline"),
        ),
        rows=BASE_AND_FULL,
    ),
)

PAPER = Paper(
    id="hiw",
    title="HIW-Net",
    doi="10.1038/s41598-025-14978-x",
    artifacts=ARTIFACTS,
    ablations=ABLATIONS,
    assumptions=ASSUMPTIONS,
    headline=(HEADLINE,),
    published=(Path(__file__).with_name("published.csv"), Path(__file__).parents[1] / "literature.csv"),
    published_from="Its numbers were read from its prose alone.",
    published_in_full=False,
    inconsistencies=INCONSISTENCIES,
)
