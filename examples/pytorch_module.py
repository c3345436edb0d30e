"""Compiles a PyTorch module, and runs it on PyTorch's own tensors.

Needs: pip install torch onnxscript
"""

import torch
from torch import nn

import kiln

module = nn.Sequential(
    nn.Conv2d(3, 16, 3, stride=2),
    nn.GELU(),
    nn.AdaptiveAvgPool2d(1),
    nn.Flatten(),
    nn.Linear(16, 10),
).eval()
exported = torch.onnx.export(
    module,
    (torch.randn(2, 3, 64, 64),),
    input_names=["images"],
    dynamic_shapes=[{0: "batch"}],
    verbose=False,
)
assert exported is not None
session = kiln.load(kiln.compile(exported.model_proto))

images = torch.randn(5, 3, 64, 64)
scores = torch.from_dlpack(session.run(None, {"images": images})[0])
torch.testing.assert_close(scores, module(images))
print("Kiln and PyTorch agree on scores of shape", tuple(scores.shape))
