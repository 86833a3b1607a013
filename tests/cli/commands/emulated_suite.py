"""A user's own tests, for test_run_torch.py to run under `halfcheck run`."""

import ctypes
import functools

import numpy as np
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from cuda.bindings import driver, nvrtc
from torch.utils.cpp_extension import load_inline


@triton.jit
def double_kernel(out, x, n, BLOCK: tl.constexpr, MASKS: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + places, mask=(places < n) | (not MASKS))  # load
    tl.store(out + places, 2 * values, mask=places < n)


def double(x, kernel=double_kernel, **constants):
    out = torch.empty_like(x)
    kernel[lambda given: (triton.cdiv(x.numel(), given["BLOCK"]),)](out, x, x.numel(), **constants)
    return out


class Double(torch.autograd.Function):
    forward = backward = staticmethod(lambda _, x: double(x.contiguous(), BLOCK=64, MASKS=True))


def tuned(*masks):
    configs = [triton.Config({"BLOCK": 32 << i, "MASKS": each}) for i, each in enumerate(masks)]
    return triton.autotune(configs, key=["n"])(double_kernel)


@functools.cache
def extension():
    # With no Python bindings, whose headers take a minute to compile.
    source = """
#include <ATen/core/Tensor.h>
#include <ATen/ops/ones_like.h>
#include <torch/library.h>
extern "C" void launch(float* out, const float* x, int n);
TORCH_LIBRARY(suite, m) {
  m.def("plus_one", [](const at::Tensor& x, int64_t n) {
    at::Tensor out = at::ones_like(x);
    launch(out.data_ptr<float>(), x.data_ptr<float>(), n);
    return out;
  });
}"""
    kernel = """
__global__ void add_to(float* out, const float* x) { out[threadIdx.x] += x[threadIdx.x]; }
extern "C" void launch(float* out, const float* x, int n) { add_to<<<1, n>>>(out, x); }"""
    load_inline("suite", source, kernel, is_python_module=False, no_implicit_headers=True)
    return torch.ops.suite


def test_triton_under_autograd():
    x = torch.randn(100, device="cuda", requires_grad=True)
    Double.apply(x).square().sum().backward()
    assert torch.equal(x.grad, 8 * x)


def test_pytorch_s_sums_are_as_accurate_as_on_a_gpu():
    x = torch.zeros(1, 70000, device="cuda", dtype=torch.float16)
    assert x.log_softmax(-1)[0, 0].item() == np.float16(-np.log(70000))
    x[0, :35000], x[0, 35000:] = 2, -2
    assert x.sum().item() == 0


def test_fails_by_a_stray_load():
    double(torch.ones(100, device="cuda"), BLOCK=64, MASKS=False)


def test_each_configuration():
    assert double(torch.ones(100, device="cuda"), tuned(True, True)).sum() == 200


def test_fails_by_a_later_configuration():
    double(torch.ones(100, device="cuda"), tuned(True, False))


def test_fails_by_unwritten_memory():
    double(torch.empty(100, device="cuda"), BLOCK=64, MASKS=True)


def test_an_extension_that_calls_aten():
    assert extension().plus_one(torch.arange(3.0, device="cuda"), 3).tolist() == [1, 2, 3]


def test_fails_by_a_launch_that_nothing_waits_for():
    extension().plus_one(torch.arange(3.0, device="cuda"), 4)


def test_a_graph_of_kernels_and_pytorch_s_own_ops():
    x = torch.ones(5, device="cuda")
    Double.apply(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total = Double.apply(x + 1).sum()
        x.mul_(3)
    assert x[0] == 1
    graph.replay()
    graph.replay()
    assert (total.item(), x[0].item()) == (40, 9)


def test_a_training_step_gives_what_the_cpu_gives():
    def step(device):
        torch.manual_seed(0)
        layers = [torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.MaxPool2d(2)]
        layers += [torch.nn.Flatten(2), torch.nn.LayerNorm(9), torch.nn.RMSNorm(9)]
        model = torch.nn.Sequential(*layers).to(device)
        x = model(torch.rand(2, 3, 8, 8).to(device))[None]
        logits = F.scaled_dot_product_attention(x, x, x).flatten(0, 2)
        F.cross_entropy(logits, torch.arange(8, device=device)).backward()
        torch.optim.SGD(model.parameters()).step()
        return [each.cpu() for each in model.parameters()]

    torch.testing.assert_close(step("cuda"), step("cpu"))


def test_generators():
    def draw():
        generator = torch.Generator("cuda").manual_seed(3)
        return [torch.rand(4, device="cuda", generator=generator).tolist() for _ in range(2)]

    state = torch.get_rng_state()
    first, second = draw()
    assert ([first, second] == draw(), first != second) == (True, True)
    assert torch.equal(state, torch.get_rng_state())


def test_cuda_python_with_nvrtc():
    out = torch.zeros(4, dtype=torch.int32, device="cuda")
    source = b'extern "C" __global__ void count(int* out, int n) { out[threadIdx.x] = n; }'
    _, program = nvrtc.nvrtcCreateProgram(source, b"count.cu", 0, [], [])
    nvrtc.nvrtcCompileProgram(program, 1, [b"-arch=sm_90"])
    image = b" " * nvrtc.nvrtcGetCUBINSize(program)[1]
    nvrtc.nvrtcGetCUBIN(program, image)
    _, module = driver.cuModuleLoadData(np.char.array(image).ctypes.data)
    _, kernel = driver.cuModuleGetFunction(module, b"count")
    arguments = ((out.data_ptr(), 7), (ctypes.c_void_p, ctypes.c_int))
    driver.cuLaunchKernel(kernel, 1, 1, 1, 3, 1, 1, 0, 0, arguments, 0)
    assert out.tolist() == [7, 7, 7, 0]
