"""The other readings of what the papers leave open, each beside ours. The target `assumptions` trains them."""

from ablations.hiw import ablation
from ablations.ssrl import COLUMNS
from harness.methods.agw import AGW
from harness.methods.hiw import HIW
from harness.methods.ssrl import SSRL
from harness.spec.artifacts import Row, Table
from paper_tables.hiw import BASE

MAY_COLLAPSE = "Some readings give a model that learns nothing. Such a run is stopped, and shown as collapsed."

ASSUMPTIONS = (
    Table(
        id="ssrl/assumptions",
        title="Other readings of SSRL",
        columns=COLUMNS,
        rows=(
            Row("Our reading", SSRL()),
            Row("HCT on unscaled features", SSRL(hct_unit_length=False)),
            Row("IAL summed over people", SSRL(ial_over_people="sum")),
            Row("ISL with margin 0", SSRL(isl_margin=0.0)),
            Row("ISL with cos as similarity", SSRL(isl_cos="similarity")),
        ),
        against_first_row=True,
        notes=(MAY_COLLAPSE,),
    ),
    ablation(
        id="hiw/assumptions",
        title="Other readings of HIW-Net",
        rows=(
            Row("Our reading", HIW()),
            Row("Cross-modality positives only", HIW(triplet_positives="cross-modality")),
            Row("Eq. 9 to 12 as printed", HIW(branch_losses="printed", cpm_weight=1.0, orthogonality_weight=1.0)),
            Row("Shapes update batch norm", HIW(shape_updates_norms=True)),
        ),
        against_first_row=True,
        notes=(MAY_COLLAPSE,),
    ),
    ablation(
        id="hiw/assumptions-baseline",
        title="Other readings of HIW-Net's baseline",
        rows=(Row("Our reading", BASE), Row("AGW", AGW())),
        against_first_row=True,
    ),
)
