"""A plugin may choose TF32 through either of torch's interfaces."""

import pytest
import torch

from harness.runtime.precision import without_tf32

BACKENDS = torch.backends
OPERATIONS = (BACKENDS.cudnn.conv, BACKENDS.cudnn.rnn, BACKENDS.cuda.matmul, BACKENDS.mkldnn.matmul)


def precisions():
    return [operation.fp32_precision for operation in OPERATIONS]


@pytest.fixture(autouse=True)
def forget_the_general_choices():
    yield
    BACKENDS.fp32_precision = "none"
    BACKENDS.cudnn.fp32_precision = "none"


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (BACKENDS, "fp32_precision", "tf32"),
        (BACKENDS, "fp32_precision", "ieee"),
        (BACKENDS.cudnn, "fp32_precision", "ieee"),
        (BACKENDS.cudnn.conv, "fp32_precision", "ieee"),
        (BACKENDS.cuda.matmul, "fp32_precision", "tf32"),
        (BACKENDS.mkldnn.matmul, "fp32_precision", "bf16"),
        (BACKENDS.cuda.matmul, "allow_tf32", True),
        (BACKENDS.cudnn, "allow_tf32", False),
    ],
)
def test_fp32_is_fp32_whatever_a_plugin_chose_and_its_choice_returns(owner, name, value):
    with without_tf32(torch.float32):  # which undoes this test's choices
        BACKENDS.cudnn.allow_tf32 = True
        BACKENDS.cuda.matmul.fp32_precision = "none"
        setattr(owner, name, value)
        chosen = precisions()
        with without_tf32(torch.float32):
            assert precisions() == ["ieee"] * len(OPERATIONS)
            assert not BACKENDS.cudnn.allow_tf32
            assert not BACKENDS.cuda.matmul.allow_tf32
        assert precisions() == chosen
