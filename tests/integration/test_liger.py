"""Liger-Kernel from PyPI, unedited and redirected, against torch: forward and backward."""

import importlib
import importlib.util

import pytest

import kernelnb
from tests.support.places import places

if not importlib.util.find_spec("liger_kernel"):
    pytest.skip("needs liger-kernel", allow_module_level=True)
torch = pytest.importorskip("torch")
F = torch.nn.functional
kernelnb.redirect("liger_kernel")
pytestmark = pytest.mark.parametrize("place", places([], ["interpreter", "sm_90"]), indirect=True)


def liger(path):
    module, name = path.split(".")
    return getattr(importlib.import_module(f"liger_kernel.ops.{module}"), name).apply


@pytest.fixture
def sizes(torch_device):
    """Rows, a hidden size and a vocabulary. Tensors are made on the place's device while the test lasts."""
    torch.manual_seed(0)
    with torch.device(torch_device):
        yield (6, 72, 200) if torch_device == "cpu" else (512, 2880, 32001)


def agree(ours, theirs, *inputs):
    results = []
    for function in (ours, theirs):
        leaves = [tensor.clone().requires_grad_() for tensor in inputs]
        out = function(*[leaf * 1 for leaf in leaves])  # some of Liger's kernels overwrite their inputs
        value = out.detach().clone()
        out.backward(torch.linspace(0.5, 2, out.numel()).reshape(out.shape))
        results.append([value, *(leaf.grad for leaf in leaves)])
    for actual, expected in zip(*results):
        assert (actual - expected).norm() <= 1e-4 * expected.norm()


def test_rms_norm(sizes):
    x, w = torch.randn(sizes[:2]), torch.randn(sizes[1])
    ours = liger("rms_norm.LigerRMSNormFunction")
    agree(lambda x, w: ours(x, w, 1e-6), lambda x, w: F.rms_norm(x, w.shape, w, 1e-6), x, w)


def test_layer_norm(sizes):
    x, (w, b) = torch.randn(sizes[:2]), torch.randn(2, sizes[1])
    ours = liger("layer_norm.LigerLayerNormFunction")
    agree(lambda x, w, b: ours(x, w, b, 1e-5), lambda x, w, b: F.layer_norm(x, w.shape, w, b, 1e-5), x, w, b)


def test_rope(sizes):
    q, k, angle = (
        torch.randn(2, 3, sizes[0], 24),
        torch.randn(2, 2, sizes[0], 24),
        torch.randn(1, sizes[0], 12).repeat(1, 1, 2),
    )

    def rotated(x):
        return x * angle.cos() + torch.cat([-x[..., 12:], x[..., :12]], -1) * angle.sin()

    ours = liger("rope.LigerRopeFunction")
    agree(
        lambda q, k: torch.cat(ours(q, k, angle.cos(), angle.sin()), 1),
        lambda q, k: rotated(torch.cat([q, k], 1)),
        q,
        k,
    )


def test_swiglu(sizes):
    agree(liger("swiglu.LigerSiLUMulFunction"), lambda a, b: F.silu(a) * b, *torch.randn(2, *sizes[:2]))


def test_geglu(sizes):
    agree(
        liger("geglu.LigerGELUMulFunction"), lambda a, b: F.gelu(a, approximate="tanh") * b, *torch.randn(2, *sizes[:2])
    )


def labels(rows, vocabulary):
    return torch.randint(vocabulary, (rows,)).index_fill(0, torch.tensor([1]), -100)


def test_cross_entropy(sizes):
    x, target = torch.randn(sizes[::2]), labels(*sizes[::2])
    ours = liger("cross_entropy.LigerCrossEntropyFunction")
    agree(lambda x: ours(x, target, None)[0], lambda x: F.cross_entropy(x, target), x)


def test_fused_linear_cross_entropy(sizes):
    x, w, target = torch.randn(sizes[:2]), torch.randn(sizes[:0:-1]) / 8, labels(*sizes[::2])
    ours = liger("fused_linear_cross_entropy.LigerFusedLinearCrossEntropyFunction")
    agree(lambda x, w: ours(x, w, target)[0], lambda x, w: F.cross_entropy(x @ w.T, target), x, w)


def test_kl_divergence(sizes):
    x, target = torch.randn(sizes[::2]).log_softmax(1), torch.randn(sizes[::2]).softmax(1)
    ours = liger("kl_div.LigerKLDivLossFunction")
    agree(lambda x: ours(x, target), lambda x: F.kl_div(x, target, reduction="batchmean"), x)


def test_jensen_shannon_divergence(sizes):
    x, y = torch.randn(2, *sizes[::2]).log_softmax(2)

    def theirs(x):
        middle = ((x.exp() + y.exp()) / 2).log()
        return sum(F.kl_div(middle, side, reduction="batchmean", log_target=True) for side in (x, y)) / 2

    agree(lambda x: liger("jsd.LigerJSDFunction")(x, y), theirs, x)
