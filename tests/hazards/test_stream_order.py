"""Arrays whose library is still writing them, on a stream that they do not name."""

import pytest

import kernelnb as triton
import kernelnb.language as tl

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs torch on a GPU")]


@triton.jit
def copy(x, y):
    i = tl.arange(0, 128)
    tl.store(y + i, tl.load(x + i))


class OnlyDlpack:
    "As JAX's bfloat16 arrays are: asking for the capsule is what waits for the producer."

    def __init__(self, tensor, producer):
        self.tensor, self.producer = tensor, producer

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()

    def __dlpack__(self, stream=None, **_):
        torch.cuda.default_stream().wait_stream(self.producer)
        return torch.utils.dlpack.to_dlpack(self.tensor)


class LikeJax(OnlyDlpack):
    "Its other arrays also have version 2 of CUDA's interface, which has no stream and does not wait."

    @property
    def __cuda_array_interface__(self):
        return dict(shape=(128,), typestr="<f4", data=(self.tensor.data_ptr(), True), version=2)


@pytest.mark.parametrize("kind", [OnlyDlpack, LikeJax])
def test_a_launch_waits_for_the_producer(kind):
    x, y, side = torch.zeros(128, device="cuda"), torch.zeros(128, device="cuda"), torch.cuda.Stream()
    for _ in range(3):  # loading a kernel would wait for the GPU, so all are loaded first
        copy[(1,)](kind(x, side), y)
    x.fill_(0)
    torch.cuda._sleep(10)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(1_000_000_000)
        x.fill_(1)
    copy[(1,)](kind(x, side), y)
    torch.cuda.synchronize()
    assert (y == 1).all()


def test_a_launch_waits_for_jax(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if (jax := pytest.importorskip("jax")).default_backend() != "gpu":
        pytest.skip("needs JAX on a GPU")
    slow = jax.jit(lambda a, value: jax.lax.fori_loop(0, 50, lambda _, m: m @ a, a)[0, :128] * 0 + value)
    a, y = jax.numpy.eye(8192), torch.zeros(128, device="cuda")
    copy[(1,)](slow(a, 1.0).block_until_ready(), y)
    copy[(1,)](slow(a, 7.0), y)
    torch.cuda.synchronize()
    assert (y == 7).all()
