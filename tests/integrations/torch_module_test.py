"""`kiln.compile` of PyTorch's modules and exported programs, against eager PyTorch."""

import pytest
import torch
import transformers
from torch import nn
from torch.export import Dim

from kiln_python import KilnError, kiln

pytestmark = [
    pytest.mark.filterwarnings("error:the export is right only if"),
    pytest.mark.usefixtures("torch_cache"),
]


def module_of(forward):
    return type("Model", (nn.Module,), {"forward": forward})().eval()


def assert_gives(session, feed, *expected):
    results = [torch.from_numpy(each) for each in session.run(None, feed)]
    torch.testing.assert_close(results, list(expected), rtol=1e-4, atol=1e-4)


def test_a_module_with_open_dimensions():
    layers = nn.Conv2d(3, 5, 3, stride=2), nn.BatchNorm2d(5), nn.GELU(), nn.AdaptiveAvgPool2d(1)
    model = nn.Sequential(*layers, nn.Flatten(), nn.Dropout(), nn.Linear(5, 7)).eval()
    open_ones = [{0: "batch", 2: "height", 3: Dim("width", min=3)}]
    example = torch.randn(1, 3, 16, 12)
    session = kiln.load(kiln.compile(model, example_inputs=example, dynamic_shapes=open_ones))
    assert session.get_inputs()[0].shape == ["batch", 3, "height", "width"]
    assert [port.name for port in session.get_outputs()] == ["output"]
    for shape in [(1, 3, 9, 31), (5, 3, 23, 7)]:
        x = torch.randn(shape)
        assert_gives(session, {"input": x}, model(x))


def test_a_transformer_with_keywords_and_named_results():
    sizes = {"hidden_size": 24, "intermediate_size": 37, "num_attention_heads": 3}
    model = transformers.BertModel(transformers.BertConfig(num_hidden_layers=1, **sizes)).eval()
    ones, axes = torch.ones(2, 9, dtype=torch.int64), {0: "batch", 1: "length"}
    bundle = kiln.compile(
        model,
        example_inputs={"attention_mask": ones, "input_ids": ones},
        dynamic_shapes={"input_ids": axes, "attention_mask": axes},
    )
    session = kiln.load(bundle)
    assert [port.name for port in session.get_outputs()] == ["last_hidden_state", "pooler_output"]
    for shape in [(1, 5), (3, 33)]:
        feed = {"input_ids": torch.randint(999, shape), "attention_mask": torch.ones(shape).long()}
        feed["attention_mask"][0, -2:] = 0
        assert_gives(session, feed, *model(**feed).values())


def test_nested_arguments_constants_and_dims():
    model = module_of(lambda _, pair, scale, none: (pair[0] * scale, None, {"y": pair[1]}))
    examples = ([torch.randn(3, 2), torch.randn(4)], 2.5, None)
    open_ones = ([{0: "rows"}, {0: "count"}], None, None)
    bundle = kiln.compile(
        model, example_inputs=examples, dynamic_shapes=open_ones, dims={"rows": 6}
    )
    session = kiln.load(bundle)
    assert [port.shape for port in session.get_inputs()] == [[6, 2], ["count"]]
    assert [port.name for port in session.get_outputs()] == ["output_0", "output_2_y"]
    x, y = torch.randn(6, 2), torch.randn(9)
    assert_gives(session, {"pair_0": x, "pair_1": y}, x * 2.5, y)


def test_an_exported_program_from_a_file(tmp_path):
    model = nn.Sequential(nn.Linear(7, 5), nn.Tanh()).eval()
    open_ones = [{0: Dim("batch", max=20)}]
    program = torch.export.export(model, (torch.randn(3, 7),), dynamic_shapes=open_ones)
    torch.export.save(program, tmp_path / "model.pt2")
    session = kiln.load(kiln.compile(torch.export.load(tmp_path / "model.pt2")))
    for rows in (1, 2, 20):
        x = torch.randn(rows, 7)
        assert_gives(session, {"input": x}, model(x))
    with pytest.raises(KilnError, match=r"needs input.shape\[0\] <= 20"):
        session.run(None, {"input": torch.randn(21, 7)})


@pytest.mark.parametrize(
    "condition",
    [
        lambda rows, columns: rows > 4,
        lambda rows, columns: columns % 2 == 0,
        lambda rows, columns: (rows - 7) // 2 < columns - 4,
        lambda rows, columns: rows * columns != 30,
        lambda rows, columns: torch.sym_min(rows, columns) > 3,
    ],
)
def test_a_branch_on_sizes_is_never_taken_wrongly(condition):
    model = module_of(lambda _, x: x + 1 if condition(*x.shape) else x - 1)
    open_ones = [["rows", "columns"]]
    bundle = kiln.compile(model, example_inputs=torch.ones(6, 4), dynamic_shapes=open_ones)
    session = kiln.load(bundle)
    for x in (torch.randn(rows, columns) for rows in range(1, 9) for columns in range(1, 8)):
        if condition(*x.shape):
            assert_gives(session, {"x": x}, x + 1)
        else:
            with pytest.raises(KilnError, match="the export needs"):
                session.run(None, {"x": x})


@pytest.mark.parametrize("examples", [(torch.ones(4),), {"x": torch.ones(4)}], ids=type)
def test_conditions_on_starred_arguments(examples):
    def forward(_, *rest, **keywords):
        (x,) = (*rest, *keywords.values())
        return x + 1 if x.shape[0] % 2 == 0 else x - 1

    open_ones = torch.export.ShapesCollection()
    (x,) = examples.values() if isinstance(examples, dict) else examples
    open_ones[x] = [Dim.DYNAMIC]
    args, kwargs = ((), examples) if isinstance(examples, dict) else (examples, {})
    program = torch.export.export(module_of(forward), args, kwargs, dynamic_shapes=open_ones)
    session = kiln.load(kiln.compile(program))
    name = session.get_inputs()[0].name
    assert_gives(session, {name: torch.zeros(6)}, torch.ones(6))
    with pytest.raises(KilnError, match="the export needs"):
        session.run(None, {name: torch.zeros(5)})


def test_a_condition_that_cannot_be_checked_gets_a_warning():
    model = module_of(lambda _, x: x + 1 if x.shape[0] ** 0.5 > 2.1 else x - 1)
    with pytest.warns(UserWarning, match="does not check"):
        kiln.compile(model, example_inputs=torch.ones(6), dynamic_shapes=[["n"]])


def test_mistakes():
    x = torch.randn(3, 4)
    with pytest.raises(TypeError, match="needs example_inputs"):
        kiln.compile(nn.ReLU())
    with pytest.raises(TypeError, match="give inputs as example_inputs"):
        kiln.compile(nn.ReLU(), (x,))
    with pytest.raises(TypeError, match="for a PyTorch module"):
        kiln.compile("model.onnx", example_inputs=x)
    with pytest.raises(TypeError, match="already has"):
        kiln.compile(torch.export.export(nn.ReLU(), (x,)), example_inputs=x)
    with pytest.raises(KilnError, match=r"changes 'running_mean'|changes 'num_batches"):
        kiln.compile(nn.BatchNorm1d(4), example_inputs=x)
    with pytest.warns(UserWarning, match="training mode"):
        kiln.compile(nn.Dropout(), example_inputs=x)
    with pytest.raises(KilnError, match=r"no translation to ONNX for .*digamma"):
        kiln.compile(module_of(lambda _, x: x.digamma()), example_inputs=x)
    with pytest.raises(KilnError, match=r"cannot export.*data-dependent"):
        kiln.compile(module_of(lambda _, x: x if x.sum() > 0 else -x), example_inputs=x)
    with pytest.raises(KilnError, match=r"(?s)cannot export.*specialized"):
        kiln.compile(nn.Linear(4, 2), example_inputs=x, dynamic_shapes=[{1: "features"}])
