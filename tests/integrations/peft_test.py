"""Checkpoints and adapters as transformers and PEFT save them, against those libraries' results."""

import copy

import huggingface_hub
import numpy as np
import onnx
import peft
import pytest
import safetensors.torch
import torch
import torchvision
import transformers

import models
from field_fleet import model_path
from kiln_python import KilnError, kiln, relative_error

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMALL = models.SMALL_TEXT | {"vocab_size": 1000, "use_cache": False}
IDS = {"input_ids": torch.randint(0, 1000, (2, 19), generator=torch.Generator().manual_seed(0))}
IMAGE = {"x": torch.randn(1, 3, 40, 40, generator=torch.Generator().manual_seed(0))}
ARCHITECTURES = {
    "bert": lambda: transformers.BertForSequenceClassification(transformers.BertConfig(**SMALL)),
    "gpt2": lambda: transformers.GPT2LMHeadModel(transformers.GPT2Config(**SMALL)),
    "llama": lambda: transformers.LlamaForCausalLM(
        transformers.LlamaConfig(**SMALL, num_key_value_heads=2)
    ),
    "resnet": lambda: torchvision.models.resnet18(num_classes=7),
    "convnext": lambda: transformers.ConvNextForImageClassification(
        transformers.ConvNextConfig(hidden_sizes=[16, 24, 32, 40], depths=[1, 1, 1, 1])
    ),
}


class FirstOutput(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        result = self.model(x)
        return result if isinstance(result, torch.Tensor) else result[0]


def nudged(model, share=0.05):
    """Moves the parameters as training would."""
    with torch.no_grad():
        for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
            if tensor.is_floating_point() and "inv_freq" not in name:
                tensor.mul_(1 + share * torch.randn_like(tensor))
    return model


def exported(name, dynamo, folder):
    """Returns the module and its inputs, and leaves model.onnx and base.safetensors."""
    if not dynamo and name in ("gpt2", "llama"):
        pytest.skip("the older exporter cannot trace this model's mask")
    torch.manual_seed(0)
    model = models.randomised(ARCHITECTURES[name]()).eval()
    inputs = IMAGE if name in ("resnet", "convnext") else IDS
    wrapped, path = FirstOutput(model).eval(), folder / "model.onnx"
    torch.onnx.export(
        wrapped, (*inputs.values(),), path, input_names=[*inputs], dynamo=dynamo, verbose=False
    )
    safetensors.torch.save_model(model, str(folder / "base.safetensors"))
    return model, inputs


def adapted(model, folder, **settings):
    """Saves an adapter with random weights, and returns the model as PEFT loads it again."""
    trained = peft.get_peft_model(copy.deepcopy(model), peft.LoraConfig(lora_alpha=24, **settings))
    with torch.no_grad():
        for name, tensor in trained.named_parameters():
            if tensor.requires_grad:
                is_matrix = "lora_" in name and "magnitude" not in name
                tensor.normal_(0, 0.04) if is_matrix else tensor.mul_(1.3)
    trained.save_pretrained(folder)
    return peft.PeftModel.from_pretrained(copy.deepcopy(model), folder).eval()


def assert_same(session, model, inputs, tolerance=1e-4, **how):
    with torch.no_grad():
        wanted = model(*inputs.values()) if "x" in inputs else model(**inputs)
    wanted = (wanted if isinstance(wanted, torch.Tensor) else wanted[0]).numpy()
    got = session.run(None, {name: x.numpy() for name, x in inputs.items()}, **how)[0]
    assert relative_error(wanted, got) < tolerance


@pytest.fixture
def build(tmp_path):
    def build(model=tmp_path / "model.onnx", **options):
        return kiln.load(kiln.compile(model, store=tmp_path / "store", **options))

    return build


@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_full_fine_tune(tmp_path, build, name, dynamo):
    model, inputs = exported(name, dynamo, tmp_path)
    safetensors.torch.save_model(nudged(model), str(tmp_path / "tuned.safetensors"))
    session = build(
        weights=tmp_path / "tuned.safetensors", base_weights=tmp_path / "base.safetensors"
    )
    assert_same(session, model, inputs)


def test_a_name_is_not_trusted_where_a_batch_norm_was_folded(tmp_path, build):
    model, _ = exported("resnet", True, tmp_path)
    safetensors.torch.save_file({"conv1.weight": -model.conv1.weight}, tmp_path / "t.safetensors")
    with pytest.raises(KilnError, match=r"conv1\.weight.*folded a batch norm"):
        build(weights=tmp_path / "t.safetensors")


@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("bert", {"task_type": "SEQ_CLS", "target_modules": ["query", "dense"], "bias": "all"}),
        ("bert", {"target_modules": ["word_embeddings", "key"], "use_rslora": True}),
        ("gpt2", {"target_modules": ["c_attn", "c_proj"], "fan_in_fan_out": True}),
        (
            "llama",
            {
                "target_modules": "all-linear",
                "rank_pattern": {"k_proj": 3},
                "alpha_pattern": {r"1\.mlp\..*": 5},
            },
        ),
        ("llama", {"target_modules": ["q_proj", "embed_tokens"], "use_dora": True}),
        ("convnext", {"target_modules": ["patch_embeddings", "pwconv1"], "use_dora": True}),
    ],
)
def test_an_adapter_merged_and_in_slots(tmp_path, build, name, settings, dynamo):
    model, inputs = exported(name, dynamo, tmp_path)
    wanted = adapted(model, tmp_path / "lora", **settings)
    for base in (None, tmp_path / "base.safetensors"):
        assert_same(build(adapter=tmp_path / "lora", base_weights=base), wanted, inputs)
        if not settings.get("use_dora"):
            session = build(adapter=tmp_path / "lora", base_weights=base, adapter_slots=True)
            assert_same(session, wanted, inputs, adapter=session.load_adapter(tmp_path / "lora"))
            assert_same(session, model, inputs)


@pytest.mark.parametrize("dynamo", [True, False])
def test_a_layer_that_is_also_applied_to_a_constant_is_never_stale(tmp_path, build, dynamo):
    class Queries(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(40, 40, bias=False)
            self.queries = torch.nn.Parameter(torch.randn(1, 40))

        def forward(self, x):
            return self.layer(x) * self.layer(self.queries)

    model = Queries().eval()
    torch.onnx.export(
        model, (IMAGE["x"],), tmp_path / "model.onnx", input_names=["x"], dynamo=dynamo
    )
    wanted = adapted(model, tmp_path / "lora", target_modules=["layer"])
    try:
        assert_same(build(adapter=tmp_path / "lora"), wanted, IMAGE)
    except KilnError as error:
        assert 'cannot place "layer"' in str(error)


@pytest.fixture(scope="module")
def minilm():
    model = transformers.AutoModel.from_pretrained(MINILM).eval()
    return model, {name: torch.from_numpy(x) for name, x in models.minilm_inputs(2, 21).items()}


@pytest.mark.parametrize(("name", "tolerance"), [("minilm", 1e-4), ("minilm_fp16", 1e-2)])
def test_a_sharded_fine_tune_of_a_published_export(tmp_path, build, minilm, name, tolerance):
    tuned = nudged(copy.deepcopy(minilm[0]))
    tuned.save_pretrained(tmp_path / "tuned", max_shard_size="20MB")
    options = {"weights": tmp_path / "tuned"}
    with pytest.raises(KilnError, match=r"cannot place .*--base-weights"):
        build(model_path(name), **options)
    options["base_weights"] = huggingface_hub.hf_hub_download(MINILM, "model.safetensors")
    with pytest.raises(KilnError, match=r'cannot place "pooler\.dense'):
        build(model_path(name), **options)
    options["flags"] = ["--unused-weights=pooler"]
    assert_same(build(model_path(name), **options), tuned, minilm[1], tolerance)
    with pytest.raises(KilnError, match="quantised"):
        build(model_path("minilm_q4"), **options)


def dequantised(model, quantised):
    """Returns the module with the 4-bit weights of its export."""
    model = copy.deepcopy(model)
    tensors = {each.name: onnx.numpy_helper.to_array(each) for each in quantised.graph.initializer}
    for node in quantised.graph.node:
        if node.op_type == "MatMulNBits":
            codes, scales = tensors[node.input[1]], tensors[node.input[2]]
            codes = np.stack([codes & 15, codes >> 4], -1).reshape(*codes.shape[:2], -1)
            rows = (codes.astype(np.float32) - 8) * scales.reshape(*codes.shape[:2], 1)
            layer = model.get_submodule(".".join(node.name.split("/")[1:-1]))
            layer.weight.data = torch.from_numpy(rows.reshape(layer.weight.shape))
    return model


def test_slots_on_published_quantised_exports(tmp_path, build, minilm):
    model, inputs = minilm
    rounded = dequantised(model, onnx.load(model_path("minilm_q4")))
    targets = r"encoder.*(query|value|dense)"
    wanted = [adapted(rounded, tmp_path / str(r), r=r, target_modules=targets) for r in (16, 4)]
    for base in (None, huggingface_hub.hf_hub_download(MINILM, "model.safetensors")):
        options = {"adapter": tmp_path / "16", "adapter_slots": True, "base_weights": base}
        session = build(model_path("minilm_q4"), **options)
        for rank, each in zip((16, 4), wanted, strict=True):
            assert_same(session, each, inputs, adapter=session.load_adapter(tmp_path / str(rank)))
        # With int8 the activations are rounded too, so only a coarse comparison is possible.
        session = build(model_path("minilm_int8"), **options)
        exact = peft.PeftModel.from_pretrained(copy.deepcopy(model), tmp_path / "16").eval()
        assert_same(session, exact, inputs, 0.25, adapter=session.load_adapter(tmp_path / "16"))
        with pytest.raises(AssertionError):
            assert_same(session, exact, inputs, 0.25)
