"""Operators whose translation to ONNX is Kiln's own, or could be wrong for only some values."""

import itertools

import pytest
import torch
import torch.nn.functional as F

import kiln_python  # noqa: F401

# isort: split
import kiln.torch

pytestmark = [
    pytest.mark.filterwarnings("error::kiln.torch.FallbackWarning"),
    pytest.mark.usefixtures("torch_cache"),
]


def unchecked(function, **settings):
    return torch.compile(function, backend=kiln.torch.backend, options={"check": False}, **settings)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-12)])
def test_elementwise_functions_at_their_edges(dtype, tolerance):
    def function(x, y):
        return {
            "log1p": x.log1p(),
            "expm1": x.expm1(),
            "atan2": x.atan2(y),
            "logsigmoid": F.logsigmoid(x.clamp(max=80)),
            "logaddexp": x.logaddexp(y),
            "amax": y.amax(),
            "amin": x.amin([0], keepdim=True),
        }

    sizes = [0.0, 1e-30, 1e-9, 3e-5, 0.3, 1, 2.5, 100, 1e30, torch.inf]
    values = torch.tensor([*sizes, *(-size for size in sizes), torch.nan], dtype=dtype)
    fast = unchecked(function)
    for x, y in [torch.cartesian_prod(values, values).t(), torch.randn(2, 441, dtype=dtype)]:
        actual, expected = fast(x, y), function(x, y)
        # This one is a difference, so its error is not relative.
        sums = actual.pop("logaddexp"), expected.pop("logaddexp")
        torch.testing.assert_close(*sums, equal_nan=True)
        torch.testing.assert_close(actual, expected, rtol=tolerance, atol=1e-37, equal_nan=True)


@pytest.mark.parametrize("leading", [(), (4,), (3, 4)], ids=str)
def test_attention(leading):
    def function(query, key, value, mask):
        attend = F.scaled_dot_product_attention
        bias = torch.where(mask, key.flatten()[: key.shape[-2]], -torch.inf)
        results = [
            attend(query, key, value, scale=0.7),
            attend(query, key, value, is_causal=True),
            attend(query, key, value, mask),
            attend(query, key, value, bias),
        ]
        if leading:
            halves = key[..., :2, :, :], value[..., 2:, :, :]
            results.append(attend(query, *halves, mask, enable_gqa=True))
        return results

    fast = unchecked(function)
    for queries, keys in [(5, 7), (19, 6), (9, 33)]:
        query, key = torch.randn(*leading, queries, 8), torch.randn(*leading, keys, 8)
        value, mask = torch.randn(*leading, keys, 3), torch.rand(queries, keys) > 0.5
        mask[1] = False
        arguments = query, key, value, mask
        torch.testing.assert_close(fast(*arguments), function(*arguments), rtol=1e-4, atol=1e-5)


def test_antialiasing_and_a_scattered_mean():
    def function(x, index):
        sizes = itertools.product(["bilinear", "bicubic"], [(3, 4), (9, 5)])
        resized = [F.interpolate(x, size, mode=mode, antialias=True) for mode, size in sizes]
        return resized, x.scatter_reduce(3, index, x, "mean")

    arguments = torch.randn(1, 2, 7, 9), torch.randint(9, (1, 2, 7, 9))
    with pytest.warns(kiln.torch.FallbackWarning, match=r"bilinear2d_aa.*scatter_reduce"):
        torch.testing.assert_close(unchecked(function)(*arguments), function(*arguments))


@pytest.mark.parametrize(("activation", "norm_first"), [("relu", False), ("gelu", True)])
def test_the_fused_layers_of_transformers(activation, norm_first):
    settings = {"activation": activation, "norm_first": norm_first, "batch_first": True}
    layer = torch.nn.TransformerEncoderLayer(12, 2, 19, **settings).eval().requires_grad_(False)
    for weight in layer.parameters():
        weight.normal_(0, 0.5)

    def function(x, padding, later):
        return [
            layer(x),
            layer(x, src_key_padding_mask=padding),
            layer(x, later),
            layer(x, later, padding),
            layer.self_attn(x, x, x, padding, average_attn_weights=norm_first),
            layer.self_attn(x, x, x, need_weights=False),
        ]

    fast = unchecked(function, dynamic=norm_first)
    for batch, length in [(3, 5), (7, 7)]:
        padding = torch.arange(length) > torch.randint(length, (batch, 1))
        arguments = torch.randn(batch, length, 12), padding, torch.ones(length, length).triu(1) > 0
        with torch.no_grad():
            torch.testing.assert_close(fast(*arguments), function(*arguments), rtol=1e-4, atol=1e-4)
