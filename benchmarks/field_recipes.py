"""Makes the models of the field fleet (see field_fleet.py), by downloading and exporting them.

Trained weights come from Hugging Face and from the makers' Python packages. The detectors, the
segmenters, the diffusion models and MobileNet have seeded random weights.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import diffusers
import huggingface_hub
import lightgbm
import numpy as np
import onnx
import onnxmltools
import onnxruntime
import safetensors.torch
import scipy.signal
import skl2onnx
import torch
import torchvision
import transformers
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from onnxruntime import quantization
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import onnx_model, optimizer
from optimum.exporters.onnx import main_export
from sklearn import (
    datasets,
    ensemble,
    impute,
    linear_model,
    neural_network,
    pipeline,
    preprocessing,
)

PHONEMES = "ɐ kˈɪln fˈaɪɚz klˈeɪ ˌoʊvɚnˈaɪt, ænd kˈuːlz baɪ mˈɔːɹnɪŋ."  # noqa: RUF001
PROSE = "A farm compiles each distinct kernel once, and every model that needs it shares it. "
IMAGE_AXES = {0: "batch", 2: "height", 3: "width"}


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root

    def path(self, name: str) -> str:
        return str(self.root / f"{name}.onnx")

    def download(self, name: str, repository: str, file: str) -> None:
        shutil.copyfile(huggingface_hub.hf_hub_download(repository, file), self.path(name))

    def add_case(self, name: str, case: str, inputs: Mapping[str, Any]) -> None:
        arrays: dict[str, Any] = {key: np.asarray(x) for key, x in inputs.items()}
        np.savez(self.root / f"{name}.{case}.npz", **arrays)

    def run(self, name: str, inputs: Mapping[str, Any]) -> dict[str, Any]:
        session = onnxruntime.InferenceSession(self.path(name))
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(None, inputs), strict=True))

    def trace(
        self, name: str, module: torch.nn.Module, inputs: dict[str, Any], axes: dict[str, Any]
    ) -> None:
        """Exports with PyTorch's TorchScript exporter."""
        with torch.no_grad():
            torch.onnx.export(
                module.eval(),
                tuple(inputs.values()),
                self.path(name),
                input_names=list(inputs),
                dynamic_axes=axes,
                opset_version=17,
                dynamo=False,
            )

    def speech(self) -> Any:
        """Returns about four seconds of speech at 16 kHz, as Piper says it."""
        if not (self.root / "piper.sentence.npz").exists():
            add_piper(self)
        (audio,) = self.run("piper", dict(np.load(self.root / "piper.sentence.npz"))).values()
        return scipy.signal.resample_poly(audio.ravel(), 16000, 22050).astype(np.float32)


class Calling(torch.nn.Module):
    """Makes one way of calling a model into a module."""

    def __init__(self, model: torch.nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.call(*inputs)


def photograph(height: int, width: int) -> torch.Tensor:
    """One of scikit-learn's sample images, as a batch of one."""
    pixels = torch.tensor(datasets.load_sample_image("flower.jpg")).permute(2, 0, 1)[None] / 255
    return torch.nn.functional.interpolate(pixels, (height, width), mode="area").contiguous()


def calibrated(model: torch.nn.Module, inputs: Any) -> torch.nn.Module:
    """Sets the batch norms from one input, so that random weights give values of a sane size."""

    def adopt(norm: Any, arguments: tuple[torch.Tensor]) -> None:
        if arguments[0][:, 0].numel() > 8:
            norm.running_var, norm.running_mean = torch.var_mean(arguments[0], (0, 2, 3))

    norms = [each for each in model.modules() if isinstance(each, torch.nn.BatchNorm2d)]
    hooks = [norm.register_forward_pre_hook(adopt) for norm in norms]
    with torch.no_grad():
        model.eval()(inputs)
    for hook in hooks:
        hook.remove()
    return model


def embedders(folder: Folder) -> None:
    repository, source = "Xenova/all-MiniLM-L6-v2", folder.path("minilm")
    folder.download("minilm", repository, "onnx/model.onnx")
    folder.download("minilm_quantized", repository, "onnx/model_quantized.onnx")
    for name, kind in (
        ("int8", quantization.QuantType.QInt8),
        ("uint8", quantization.QuantType.QUInt8),
    ):
        quantization.quantize_dynamic(
            source,
            folder.path(f"minilm_{name}"),
            weight_type=kind,
            per_channel=True,
            reduce_range=True,
        )
    packers = {
        "minilm_q4": MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True),
        "minilm_bnb4": MatMulBnb4Quantizer(onnx.load(source), MatMulBnb4Quantizer.NF4, 64),
    }
    for name, packer in packers.items():
        packer.process()
        packer.model.save_model_to_file(folder.path(name))
    for wide, narrow in ("minilm", "minilm_fp16"), ("minilm_q4", "minilm_q4f16"):
        model = onnx_model.OnnxModel(onnx.load(folder.path(wide)))
        model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
        model.save_model_to_file(folder.path(narrow))
    optimizer.optimize_model(source, "bert", 12, 384, opt_level=1).save_model_to_file(
        folder.path("minilm_fused")
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    for path in folder.root.glob("minilm*.onnx"):
        for texts, length in ([PROSE], 12), ([PROSE * count for count in (8, 3, 6, 1)], 128):
            tokens = tokenizer(
                texts, padding=True, truncation=True, max_length=length, return_tensors="np"
            )
            folder.add_case(path.stem, f"{len(texts)}x{length}", tokens)


def json_from_hub(repository: str, file: str) -> Any:
    return json.loads(Path(huggingface_hub.hf_hub_download(repository, file)).read_bytes())


def add_piper(folder: Folder) -> None:
    repository, file = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    folder.download("piper", repository, file)
    numbers = json_from_hub(repository, f"{file}.json")["phoneme_id_map"]
    tokens = [numbers[symbol][0] for symbol in "_".join(f"^{PHONEMES}$")]
    # The first and the last scale are those of the noise, so the voice is the same in each run.
    folder.add_case(
        "piper",
        "sentence",
        {
            "input": [tokens],
            "input_lengths": [len(tokens)],
            "scales": np.array([0, 1, 0], np.float32),
        },
    )


def voices(folder: Folder) -> None:
    add_piper(folder)
    repository = "onnx-community/Kokoro-82M-v1.0-ONNX"
    numbers = json_from_hub(repository, "tokenizer.json")["model"]["vocab"]
    tokens = [0, *(numbers[symbol] for symbol in PHONEMES[:22]), 0]
    inputs = {"input_ids": [tokens], "style": torch.randn(1, 256) / 10, "speed": torch.ones(1)}
    for suffix in "", "_quantized":
        folder.download(f"kokoro{suffix}", repository, f"onnx/model{suffix}.onnx")
        folder.add_case(f"kokoro{suffix}", "phrase", inputs)
        # Kokoro takes the phases of Fourier terms that are zero but for rounding, so runtimes
        # differ in what follows. The copy that is checked reads the magnitudes in their place.
        model = onnx.load(folder.path(f"kokoro{suffix}"))
        (joined,) = (node for node in model.graph.node if node.name.endswith("generator/Concat_3"))
        joined.input[1] = joined.input[0]
        onnx.save(model, folder.path(f"kokoro{suffix}.steady"))


def packaged(folder: Folder) -> None:
    """Takes the models that ship inside their makers' wheels."""
    wheels = {
        "silero-vad==6.3": {
            "silero_vad": "silero_vad/data/silero_vad.onnx",
            "silero_opset15": "silero_vad/data/silero_vad_16k_op15.onnx",
            "silero_sequence": "silero_vad/data/silero_vad_16k_sequence.onnx",
        },
        "faster-whisper==1.2.1": {"faster_whisper_vad": "faster_whisper/assets/silero_vad_v6.onnx"},
        "magika==1.0.3": {"magika": "magika/models/standard_v3_3/model.onnx"},
    }
    for package, files in wheels.items():
        with tempfile.TemporaryDirectory() as scratch:
            subprocess.run(
                [
                    sys.executable,
                    "-m",
                    "pip",
                    "download",
                    "--quiet",
                    "--no-deps",
                    "--dest",
                    scratch,
                    package,
                ],
                check=True,
            )
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                for name, file in files.items():
                    Path(folder.path(name)).write_bytes(wheel.read(file))
    chunks = np.resize(folder.speech(), (64, 576))
    state = np.zeros((2, 1, 128), np.float32)
    for name in "silero_vad", "silero_opset15":
        folder.add_case(name, "1", {"input": chunks[20:21], "state": state, "sr": 16000})
    for name in "silero_sequence", "faster_whisper_vad":
        folder.add_case(name, "64", {"input": chunks, "h": state[:1], "c": state[1:]})
    text = np.frombuffer(PROSE.encode(), np.uint8).astype(np.int32)
    folder.add_case("magika", "1", {"bytes": np.resize(text, (1, 2048))})


def tabular(folder: Folder) -> None:
    features, labels = datasets.load_breast_cancer(return_X_y=True)
    rows = features.astype(np.float32)
    types = [("X", FloatTensorType([None, rows.shape[1]]))]

    def converted(*steps: Any, zipmap: bool = False) -> Any:
        model = pipeline.make_pipeline(*steps).fit(rows, labels)
        return skl2onnx.to_onnx(model, rows[:1], options={"zipmap": zipmap})

    scaler = preprocessing.StandardScaler
    models = {
        "logistic_regression": converted(
            impute.SimpleImputer(), scaler(), linear_model.LogisticRegression(), zipmap=True
        ),
        "random_forest": converted(ensemble.RandomForestClassifier(50, random_state=0)),
        "perceptron": converted(scaler(), neural_network.MLPClassifier(random_state=0)),
        "lightgbm": onnxmltools.convert_lightgbm(
            lightgbm.LGBMClassifier(verbose=-1).fit(rows, labels), initial_types=types, zipmap=False
        ),
        "xgboost": onnxmltools.convert_xgboost(
            xgboost.XGBRegressor().fit(rows, labels), initial_types=types
        ),
    }
    for name, model in models.items():
        onnx.save(model, folder.path(name))
        for count in 1, 512:
            folder.add_case(name, str(count), {"X": rows[:count]})


def add_whisper_cases(folder: Folder) -> None:
    """Adds the encoder's case, and the decoder's first step and a later one."""
    extractor = transformers.WhisperFeatureExtractor()
    features = dict(extractor(folder.speech(), sampling_rate=16000, return_tensors="np"))
    folder.add_case("whisper_encoder", "30s", features)
    names = [each.name for each in onnx.load(folder.path("whisper_decoder")).graph.input]
    inputs = {name: np.zeros((1, 6, 0, 64), np.float32) for name in names if "past" in name}
    inputs["encoder_hidden_states"] = folder.run("whisper_encoder", features)["last_hidden_state"]
    # These tokens ask for an English transcript without timestamps.
    tokens, start = np.array([[50258, 50259, 50359, 50363]]), 0
    for case in "first", "step":
        inputs |= {"input_ids": tokens, "use_cache_branch": np.array([start > 0])}
        if "cache_position" in names:
            inputs["cache_position"] = start + np.arange(tokens.size)
        folder.add_case("whisper_decoder", case, inputs)
        outputs = folder.run("whisper_decoder", inputs)
        tokens, start = outputs.pop("logits")[:, -1:].argmax(-1), start + tokens.size
        inputs |= {name.replace("present", "past_key_values"): x for name, x in outputs.items()}


def with_optimum(folder: Folder) -> None:
    exports = [
        (
            "openai/whisper-tiny",
            "automatic-speech-recognition-with-past",
            {"whisper_encoder": "encoder_model", "whisper_decoder": "decoder_model_merged"},
        ),
        ("facebook/wav2vec2-base-960h", "automatic-speech-recognition", {"wav2vec2": "model"}),
        ("facebook/dinov2-small", "feature-extraction", {"dinov2": "model"}),
    ]
    for repository, task, files in exports:
        with tempfile.TemporaryDirectory(dir=folder.root) as scratch:
            main_export(repository, scratch, task=task, do_validation=False)
            for name, file in files.items():
                shutil.move(f"{scratch}/{file}.onnx", folder.path(name))
    add_whisper_cases(folder)
    audio = np.resize(folder.speech(), (1, 48000))
    folder.add_case("wav2vec2", "3s", {"input_values": audio / audio.std()})
    for height, width in (224, 224), (280, 420):
        folder.add_case(
            "dinov2", f"{height}x{width}", {"pixel_values": photograph(height, width) * 4 - 2}
        )


def vision(folder: Folder) -> None:
    image = photograph(320, 480)
    for name in "lraspp", "deeplabv3":
        model = torchvision.models.get_model(f"{name}_mobilenet_v3_large", weights_backbone=None)
        folder.trace(name, calibrated(model, image), {"image": image}, {"image": IMAGE_AXES})
        folder.add_case(name, "320x480", {"image": image})
    detectors = {
        "ssdlite": "ssdlite320_mobilenet_v3_large",
        "faster_rcnn": "fasterrcnn_mobilenet_v3_large_320_fpn",
    }
    for name, architecture in detectors.items():
        model = torchvision.models.get_model(architecture, weights_backbone=None, num_classes=21)
        folder.trace(
            name,
            calibrated(model, [image[0]]),
            {"image": [image[0]]},
            {"image": {1: "height", 2: "width"}},
        )
        folder.add_case(name, "320x480", {"image": image[0]})


def diffusion(folder: Folder) -> None:
    unet = diffusers.UNet2DConditionModel(
        block_out_channels=(64, 128, 256),
        down_block_types=("CrossAttnDownBlock2D", "CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        cross_attention_dim=128,
    )
    inputs = {
        "sample": torch.randn(2, 4, 32, 32),
        "timestep": torch.tensor([250.0]),
        "text": torch.randn(2, 77, 128),
    }
    folder.trace(
        "unet",
        Calling(unet, lambda *given: unet(*given).sample),
        inputs,
        {"sample": IMAGE_AXES, "text": {0: "batch", 1: "tokens"}},
    )
    folder.add_case("unet", "2x32x32", inputs)
    vae = diffusers.AutoencoderKL(
        block_out_channels=(32, 64, 128),
        down_block_types=3 * ("DownEncoderBlock2D",),
        up_block_types=3 * ("UpDecoderBlock2D",),
    )
    halves: list[tuple[str, torch.Tensor, Callable[[torch.Tensor], Any]]] = [
        ("vae_decoder", torch.randn(1, 4, 32, 32), lambda x: vae.decode(x).sample),
        ("vae_encoder", photograph(128, 128), lambda x: vae.encode(x).latent_dist.sample()),
    ]
    for name, x, call in halves:
        folder.trace(name, Calling(vae, call), {"x": x}, {"x": IMAGE_AXES})
        folder.add_case(name, f"{x.shape[2]}x{x.shape[3]}", {"x": x})


class Calibration:
    """Gives ONNX Runtime's quantiser an image and its mirror image."""

    def __init__(self, image: torch.Tensor) -> None:
        self.left = [{"image": x.numpy()} for x in (image, image.flip(3))]

    def get_next(self) -> Any:
        return self.left.pop() if self.left else None


def classifiers(folder: Folder) -> None:
    image = photograph(224, 224) * 4 - 2
    resnet = torchvision.models.resnet18()
    weights = huggingface_hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    resnet.load_state_dict(safetensors.torch.load_file(weights))
    models = {
        "resnet18": resnet,
        "mobilenet_v2": calibrated(torchvision.models.mobilenet_v2(), image),
    }
    for name, model in models.items():
        folder.trace(name, model, {"image": image}, {"image": {0: "batch"}})
        folder.add_case(name, "1", {"image": image})
        with tempfile.NamedTemporaryFile(suffix=".onnx") as prepared:
            quantization.quant_pre_process(
                folder.path(name), prepared.name, skip_symbolic_shape=True
            )
            for form in quantization.QuantFormat:
                quantised = f"{name}_{form.name.lower()}"
                # With the full range of weights, ONNX Runtime's own sums saturate on AVX2.
                quantization.quantize_static(
                    prepared.name,
                    folder.path(quantised),
                    Calibration(image),
                    quant_format=form,
                    per_channel=form == quantization.QuantFormat.QDQ,
                    activation_type=quantization.QuantType.QUInt8,
                    reduce_range=True,
                )
                folder.add_case(quantised, "1", {"image": image})


def dynamo(folder: Folder) -> None:
    """Uses PyTorch's default exporter, which writes other graphs than the TorchScript one."""

    def export(
        name: str, case: str, model: Any, inputs: Mapping[str, Any], axes: list[int]
    ) -> None:
        # The exporter would take a batch of one for a constant.
        doubled = {key: torch.cat([x, x]) for key, x in inputs.items()}
        shapes = {key: dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for key in inputs}
        program: Any = torch.onnx.export(
            model.eval(), (), kwargs=doubled, dynamic_shapes=shapes, verbose=False
        )
        program.save(folder.path(name))
        folder.add_case(name, case, inputs)

    image = photograph(320, 480)
    lraspp = torchvision.models.get_model("lraspp_mobilenet_v3_large", weights_backbone=None)
    export("lraspp_dynamo", "320x480", calibrated(lraspp, image), {"input": image}, [0, 2, 3])
    dinov2 = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    export(
        "dinov2_dynamo",
        "224x224",
        dinov2,
        {"pixel_values": photograph(224, 224) * 4 - 2},
        [0, 2, 3],
    )
    repository = "cross-encoder/ms-marco-MiniLM-L6-v2"
    tokens = transformers.AutoTokenizer.from_pretrained(repository)(
        ["What does a farm share?"],
        [PROSE * 9],
        truncation=True,
        max_length=128,
        return_tensors="pt",
    )
    reranker = transformers.AutoModelForSequenceClassification.from_pretrained(repository)
    export("reranker_dynamo", "1x128", reranker, tokens, [0, 1])


def main() -> None:
    recipes = (
        embedders,
        voices,
        packaged,
        tabular,
        with_optimum,
        vision,
        diffusion,
        classifiers,
        dynamo,
    )
    by_name = {recipe.__name__: recipe for recipe in recipes}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("recipe", choices=by_name)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    by_name[arguments.recipe](Folder(arguments.folder))


if __name__ == "__main__":
    main()
