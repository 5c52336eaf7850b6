"""Inductor's CUDA code for a training step, written with no GPU from fake tensors and a card's properties.

    python -m tests.cuda_code ssrl --json
    python -m tests.cuda_code ssrl --rung compiled
    python -m tests.cuda_code hiw-regdb --profile demo --card sm_75 --assemble

Nothing is run, so these are counts and not times. `launches` are Triton's. `gigabytes` are Inductor's own count of each
kernel's reads and writes; inside our operators, each tensor that a kernel or a library call is given or returns counts
once. They include the weights' and gradients' casts, and not the cache, the sum of two passes' gradients or the
optimizer. It needs Linux, gcc and a CUDA build of torch.
"""

import argparse
import ast
import json
import os
import re
import runpy
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

# Lazy: the first process needs none of them, and the second must set up its stand-in card before the harness loads.
lazy import torch
lazy import triton
lazy from torch._dynamo.device_interface import CudaInterface
lazy from torch._functorch import config as functorch_config
lazy from torch._inductor import config as inductor_config
lazy from torch._inductor.graph import GraphLowering
lazy from torch._subclasses import FakeTensorMode
lazy from torch.utils import _triton as triton_support
lazy from torch.utils._python_dispatch import TorchDispatchMode
lazy from triton.backends.compiler import GPUTarget

from tests.kernels import assemble as our_kernels
lazy from harness.bench.models import spec_of
lazy from harness.kernels import operators
lazy from harness.methods.network import blank_batch
lazy from harness.runtime.precision import compute_dtype, computing_in
lazy from harness.spec.method import Setup
lazy from harness.training.bookkeeping import HalfWeights, standing_in, swapped, without_batch_counters
lazy from harness.training.ladder import inductor, ladder
lazy from harness.training.rungs import RUNGS

CARDS = {"sm_75": ("T4", 40, 1024), "sm_86": ("A10", 72, 1536), "sm_90": ("H100", 132, 2048)}  # cores, their threads
# Autograd's engine asks the driver about the device even for fake tensors, so this process gets one that answers.
DRIVER = """
int cudaGetDeviceCount(int *n) { *n = 1; return 0; }
int cudaGetDevice(int *d) { *d = 0; return 0; }
int cudaSetDevice(int d) { return 0; }
int cudaGetDeviceProperties(int *p, int d) { p[90] = MAJOR; p[91] = MINOR; return 0; }
int cudaGetLastError(void) { return 0; }
int cudaDeviceGetStreamPriorityRange(int *a, int *b) { *a = 0; *b = -1; return 0; }
int cudaStreamIsCapturing(void *s, int *c) { *c = 0; return 0; }
int cuDevicePrimaryCtxGetState(int d, unsigned *f, int *on) { *f = 0; *on = 1; return 0; }
"""
FOLDER = "CUDA_CODE_FOLDER"
KERNEL = re.compile(r"^import triton\n.*?^def triton_\w+\(.*?(?=^\S)", re.MULTILINE | re.DOTALL)  # with its imports


def again_with_a_stand_in_driver(major, minor):
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/libcuda.so.1"
        gcc = ["gcc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", f"-DMAJOR={major}", f"-DMINOR={minor}"]
        subprocess.run([*gcc, "-xc", "-", "-o", library], input=DRIVER, text=True, check=True)
        variables = dict.fromkeys((FOLDER, "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"), folder)
        return subprocess.run(sys.orig_argv, env=os.environ | variables | {"LD_PRELOAD": library}).returncode


def pretend_to_have(card, major, minor):
    name, cores, threads = CARDS[card]
    properties = SimpleNamespace(
        name=name, gcnArchName="", major=major, minor=minor, multi_processor_count=cores, total_memory=80 * 2**30,
        regs_per_multiprocessor=65536, max_threads_per_multi_processor=threads, max_threads_per_block=1024,
        warp_size=32, L2_cache_size=50 * 2**20, shared_memory_per_block_optin=232448,
    )  # fmt: skip
    answers = {
        "get_device_properties": properties,
        "get_device_capability": (major, minor),
        "get_compute_capability": 10 * major + minor,
        "current_device": 0,
        "is_bf16_supported": major >= 8,
    }
    for owner in (torch.cuda, CudaInterface, CudaInterface.Worker):
        for question, answer in answers.items():
            setattr(owner, question, staticmethod(lambda *_, answer=answer, **__: answer))
    torch.cuda.is_available = torch.accelerator.is_available = lambda: False
    torch.cuda.amp.common.amp_definitely_not_available = lambda: False
    triton_support.has_triton = lambda **_: True
    triton_support.triton_hash_with_backend = lambda: "none"
    need_a_device = {"shape_padding": False, "joint_graph_constant_folding": False}
    inductor_config.load_config(need_a_device | {"compile_threads": 1, "fx_graph_cache": False})
    functorch_config.enable_autograd_cache = False
    functorch_config.force_non_lazy_backward_lowering = True


def fake_network_and_batch(spec, device):
    with torch.device("meta"):
        network = spec.method.build(Setup(spec.recipe, spec.dataset, 395)).to(memory_format=torch.channels_last)

    def fakes():
        for module in network.modules():
            for table in (module._parameters, module._buffers):
                for name, old in table.items():
                    if old is not None:
                        new = torch.empty_strided(old.shape, old.stride(), dtype=old.dtype, device=device)
                        table[name] = torch.nn.Parameter(new, old.requires_grad) if table is module._parameters else new
        return network, blank_batch(spec.recipe, device, masks=True, draw=network.draw)

    return fakes


def bytes_in(*values):
    """Each distinct tensor among them counts once."""
    sizes = {}
    for value in torch.utils._pytree.tree_leaves(values):
        if isinstance(value, torch.Tensor):
            sizes[value.untyped_storage()._cdata, value.storage_offset()] = value.numel() * value.itemsize
    return sum(sizes.values())


def is_ours(operator):
    return getattr(operator, "namespace", "") == "harness"


def count_operator(node, launches):
    """Counts what one call of an operator of ours does inside. Its kernels' launches are added to the list."""
    counts = Counter()

    class LibraryCalls(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            name = function.overloadpacket.__name__
            if not function.is_view and "empty" not in name:
                read = 0 if name == "new_zeros" or function.namespace != "aten" else bytes_in(args)
                counts.update(gigabytes=(read + bytes_in(result)) / 1e9, convolutions=name.startswith("conv"))
            return result

    arguments = torch.fx.map_arg(node.args, lambda argument: argument.meta["val"])
    with arguments[0].fake_mode, LibraryCalls(), our_kernels.recorded_launches() as recorded:
        getattr(operators, node.target.overloadpacket.__name__)._abstract_fn(*arguments)
    counts.update(launches=len(recorded), gigabytes=sum(bytes_in(given) for _, given, _ in recorded) / 1e9)
    launches += recorded
    return counts


def write_step(part, profile, rung_name, switches):
    """Returns the rung, the counts of one step, the code of each graph in it, and the launches of our own kernels."""
    graphs = []
    launches = []
    total = Counter()

    def write_only(graph):
        code = graph.codegen()[0].value
        counts = Counter(
            launches=len(re.findall(r"triton_\w+\.run\(", code)),
            convolutions=len(
                re.findall(r"(extern_kernels\.convolution|= torch\.ops\.aten\.convolution_backward\S*)\(", code)
            ),
        )
        for scheduled, elements in graph.count_bytes()[1]:
            if not is_ours(getattr(scheduled.node, "op_overload", None)):
                counts["gigabytes"] += 4 * elements / 1e9
        for node in graph.orig_gm.graph.nodes:
            if is_ours(node.target):
                counts.update(count_operator(node, launches))
        if graph.is_backward:  # it is written right after its forward graph, and runs as often
            graphs[-1].counts.update(counts)
        graphs.append(SimpleNamespace(code=code, counts=counts))

        def call(inputs):
            total.update(counts)
            return graph.orig_gm(*inputs)

        return SimpleNamespace(call=call, key=str(len(graphs)), __file__=__file__)

    device = torch.device("cuda", 0)
    dtype = compute_dtype("mixed", device)
    fakes = fake_network_and_batch(spec_of(part, profile), device)
    in_turn = patch("harness.methods.ssrl.network.side_by_side", lambda function, calls: [function(*c) for c in calls])
    with (
        patch.object(GraphLowering, "compile_to_module", write_only),
        in_turn,
        FakeTensorMode(allow_non_fake_inputs=True),
    ):
        network, batch = fakes()
        half = HalfWeights(network, dtype)
        rungs = ladder(SimpleNamespace(network=network, dtype=dtype), inductor, dict.fromkeys(RUNGS, switches))
        rung = next(rung for rung in rungs if rung.name.startswith(rung_name))
        passes = network.passes(rung.compiler)
        stand_ins = half.stand_ins + without_batch_counters(network)
        with standing_in(stand_ins), swapped(rung.swaps), computing_in(dtype, device):
            for one_pass in passes:
                one_pass(batch)
    casts = 1 + len(passes)  # the weights once, and each pass's gradients
    total["gigabytes"] += casts * sum((4 + 2) * weight.numel() for weight in half.copies) / 1e9
    return rung.name, total, [graph.code for graph in graphs], launches


def assemble(codes, capability, folder):
    """Has Triton turn each distinct kernel into machine code, and returns their number."""
    sources = [source for code in codes for source in KERNEL.findall(code)]
    kernels = {}
    for source in sources:
        *header, function = ast.parse(source).body
        meta = next(word.value for word in function.decorator_list[0].keywords if word.arg == "triton_meta")
        signature = ast.literal_eval(meta.values[[key.value for key in meta.keys].index("signature")])
        function.name = "kernel"
        function.decorator_list = function.decorator_list[1:]  # the first one autotunes
        statements = [statement for statement in header if not isinstance(statement, ast.Expr)]
        kernels["\n".join(map(ast.unparse, [*statements, function])), json.dumps(signature)] = signature
    for number, ((source, _), signature) in enumerate(kernels.items()):
        file = folder / f"kernel_{number}.py"
        file.write_text(source)
        blocks = {name: 16 for name, kind in signature.items() if kind == "constexpr"}
        kernel = triton.compiler.ASTSource(runpy.run_path(str(file))["kernel"], signature, blocks)
        assert triton.compile(kernel, target=GPUTarget("cuda", capability, 32)).asm["cubin"]
    return len(kernels)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["ssrl", "hiw-regdb", "hiw-sysu", "deen", "agw", "hct", "caj", "dns", "pmt"])
    parser.add_argument("--profile", choices=["paper", "demo"], default="paper")
    parser.add_argument("--card", choices=CARDS, default="sm_90")
    parser.add_argument("--rung", choices=["folded", "compiled"], default="", help="Default: the highest.")
    parser.add_argument("--option", action="append", default=[], help="A switch of Inductor's, or stem_on_cells.")
    parser.add_argument("--assemble", action="store_true", help="Also assemble every kernel for the card.")
    parser.add_argument("--json", action="store_true")
    asked = parser.parse_args()
    capability = int(asked.card.removeprefix("sm_"))
    os.environ.pop("TRITON_INTERPRET", None)
    if FOLDER not in os.environ:
        sys.exit(again_with_a_stand_in_driver(*divmod(capability, 10)))

    pretend_to_have(asked.card, *divmod(capability, 10))
    rung, counts, codes, launches = write_step(asked.part, asked.profile, asked.rung, tuple(asked.option))
    report = {"rung": rung} | {name: round(value, 2) for name, value in counts.items()}
    if asked.assemble:
        report["assembled"] = assemble(codes, capability, Path(os.environ[FOLDER]))
        report["assembled"] += len(our_kernels.assemble(launches, capability, every_tile=True))
    if asked.json:
        print(json.dumps(report))
    else:
        for name, value in report.items():
            print(f"{name}: {value}")


if __name__ == "__main__":
    main()
