"""Every method under one protocol, and the rivals on the other datasets on which the papers quote them."""

from pathlib import Path

from harness.methods.agw import AGW
from harness.methods.caj import CAJ
from harness.methods.deen import DEEN
from harness.methods.dns import DNS
from harness.methods.hct import HCT
from harness.methods.hiw import HIW
from harness.methods.pmt import PMT
from harness.methods.ssrl import SSRL
from harness.spec.artifacts import Column, Row, Table, columns
from harness.spec.paper import Paper

_ROWS = {kind: Row(kind.__name__, kind()) for kind in (AGW, HCT, PMT, CAJ, SSRL, DEEN, DNS)}
# Of these rivals, only DNS has released training logs, and they reach its numbers on all three datasets.
CONTROLS = tuple(
    Table(
        id=f"rivals/control-{column.dataset}",
        title=f"The control on {column.dataset_title}",
        kind="control",
        rows=(_ROWS[DNS],),
        columns=(column,),
    )
    for column in (Column("sysu", "all", "rank1"), Column("regdb", "i2v", "rank1"), Column("llcm", "i2v", "rank1"))
)
PAPER = Paper(
    id="rivals",
    title="Rivals",
    rivals=(
        Table(
            id="rivals/table1",
            title="Every method on SYSU-MM01, with its cost",
            rows=(*_ROWS.values(), Row("HIW-Net", HIW())),
            columns=(*columns("sysu", "all indoor"), Column("", "", "gmacs"), Column("", "", "params_m")),
            kind="comparison",
            notes=(
                "Costs are those of the full-size models under every profile. Multiply-adds are for embedding one "
                "visible and one infrared image, with the flipped images of the methods that use them.",
            ),
        ),
        Table(
            id="rivals/table2",
            title="The rivals that the papers quote on RegDB",
            rows=(_ROWS[PMT], _ROWS[CAJ], _ROWS[DNS]),
            columns=columns("regdb", "v2i i2v"),
            kind="comparison",
        ),
        Table(
            id="rivals/table3",
            title="The rival that SSRL quotes on LLCM",
            rows=(_ROWS[CAJ],),
            columns=columns("llcm", "i2v v2i"),
            kind="comparison",
        ),
    ),
    controls=CONTROLS,
    curves=Path(__file__).with_name("curves.csv"),  # from the logs in github.com/Joey623/DNS at 0c061b8, MIT licence
    published_in_full=False,
)
