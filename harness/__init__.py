"""The public Python API: all that a file declaring its own method, dataset or paper needs. See docs/extending.md."""

from harness.base.errors import InputError
from harness.base.folders import Folder
from harness.data import datasets  # noqa: F401  (registers them)
from harness.methods.agw import AGW
from harness.methods.caj import CAJ
from harness.methods.deen import DEEN
from harness.methods.dns import DNS
from harness.methods.hct import HCT
from harness.methods.hiw import HIW
from harness.methods.pmt import PMT
from harness.methods.ssrl import SSRL
from harness.spec.artifacts import AddedRow, Claim, Column, Picture, Row, Table, columns, costs
from harness.spec.dataset import Dataset, Shot
from harness.spec.imported import Imported
from harness.spec.method import Method, Reading, Released, Setup
from harness.spec.paper import Paper
from harness.spec.protocol import Protocol
from harness.spec.recipe import ParameterGroup, Recipe

# These import torch or pandas, which `list`, `plan` and `status` must not wait for.
lazy from harness.data.augment import draw_augmentations, exchange_channels, retouch
lazy from harness.figures.scene import Drawing, Scene
lazy from harness.methods.blocks import Neck, TwoStreamResNet, by_inner_product, generalised_mean
lazy from harness.methods.losses import batch_hard_triplet, centres, distances, weighted_triplet_gaps
lazy from harness.methods.network import Batch, Network, TrainingSet, in_fp32
lazy from harness.planning.models import load_model
lazy from harness.scores.frame import results

__all__ = [
    "AGW", "CAJ", "DEEN", "DNS", "HCT", "HIW", "PMT", "SSRL", "AddedRow", "Batch", "Claim", "Column", "Dataset",
    "Drawing", "Folder", "Imported", "InputError", "Method", "Neck", "Network", "Paper", "ParameterGroup", "Picture",
    "Protocol", "Reading", "Recipe", "Released", "Row", "Scene", "Setup", "Shot", "Table", "TrainingSet",
    "TwoStreamResNet", "batch_hard_triplet", "by_inner_product", "centres", "columns", "costs", "distances",
    "draw_augmentations", "exchange_channels", "generalised_mean", "in_fp32", "load_model", "results", "retouch",
    "weighted_triplet_gaps",
]  # fmt: skip
