"""Saves a PaddlePaddle inference model, converts it with paddle2onnx, and compiles it.

Needs: pip install paddlepaddle paddle2onnx packaging setuptools
"""

import tempfile

import numpy as np
import paddle
import paddle2onnx

import kiln

network = paddle.vision.models.LeNet()
network.eval()
with tempfile.TemporaryDirectory() as folder:
    # With an inference model of your own, start at the conversion.
    spec = paddle.static.InputSpec([None, 1, 28, 28], "float32", "digits")
    paddle.jit.save(network, f"{folder}/inference", input_spec=[spec])
    paddle2onnx.export(
        f"{folder}/inference.json",
        f"{folder}/inference.pdiparams",
        f"{folder}/model.onnx",
        opset_version=17,
        optimize_tool=None,
    )
    session = kiln.load(kiln.compile(f"{folder}/model.onnx"))

digits = np.random.default_rng(0).random((3, 1, 28, 28), np.float32)
(scores,) = session.run(None, {"digits": digits})
np.testing.assert_allclose(scores, network(paddle.to_tensor(digits)).numpy(), atol=1e-4)
print("Kiln and PaddlePaddle agree on scores of shape", scores.shape)
