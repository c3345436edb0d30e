"""`torch.compile` with Kiln's backend, against eager PyTorch."""

import copy
import gc
import random
import signal
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_leaves

import kiln_python  # noqa: F401

# isort: split
import kiln.torch
from kiln.torch import FallbackWarning, _export, _reporting, _weights, statistics

# Unless a test expects this warning, Kiln must have run all of it.
pytestmark = pytest.mark.filterwarnings("error::kiln.torch.FallbackWarning")


@pytest.fixture(autouse=True)
def fresh_start(torch_cache):
    _reporting._said.clear()
    _reporting.counts.__init__()
    with torch.no_grad():
        yield


def compiled(function, options=None, **settings):
    return torch.compile(function, backend=kiln.torch.backend, options=options, **settings)


def assert_same(actual, expected, tolerance=1e-4):
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    for ours, theirs in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        assert type(ours) is type(theirs)
        if isinstance(ours, torch.Tensor) and ours.numel():
            steps = zip(ours.shape, ours.stride(), theirs.stride(), strict=True)
            assert all(size == 1 or one == other for size, one, other in steps)


def check(fast, plain, *args, tolerance=1e-4):
    """Compares the results and the arguments afterwards, and requires that Kiln ran."""
    before = statistics().kiln_runs
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    assert_same(fast(*ours), plain(*theirs), tolerance)
    assert_same(ours, theirs, tolerance)
    assert statistics().kiln_runs > before


def the_warning(action):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        action()
    (message,) = [str(each.message) for each in caught if each.category is FallbackWarning]
    return message


class Perceptron(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(7, 13), nn.Linear(13, 5)
        self.register_buffer("shift", torch.randn(13))

    def forward(self, x):
        return self.second(F.gelu(self.first(x) + self.shift))


def network():
    layers = nn.Conv2d(3, 5, 3, stride=2), nn.BatchNorm2d(5), nn.ReLU(True), nn.Dropout(0.3)
    model = nn.Sequential(*layers, nn.Conv2d(5, 4, 1))
    model[1].running_mean.normal_()
    return model.eval()


@pytest.mark.parametrize("dynamic", [None, True])
def test_changing_shapes_share_an_export(dynamic):
    model = network()
    fast = compiled(model, dynamic=dynamic)
    for shape in [(2, 3, 17, 9), (5, 3, 8, 21), (3, 3, 33, 12), (4, 3, 11, 11)]:
        check(fast, model, torch.randn(shape))
    assert statistics().exports == (1 if dynamic else 2)
    check(fast, model, torch.randn(1, 3, 3, 3))


def test_a_transformer_with_open_dimensions():
    import transformers

    sizes = {"hidden_size": 24, "intermediate_size": 37, "vocab_size": 50}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(num_hidden_layers=2, use_cache=False, **sizes, **heads)
    model = transformers.LlamaForCausalLM(config).eval()

    def logits(ids, mask):
        return model(input_ids=ids, attention_mask=mask).logits

    fast = compiled(logits, dynamic=True)
    for shape in [(2, 5), (3, 19), (7, 2)]:
        mask = torch.ones(shape, dtype=torch.int64)
        mask[0, -1] = 0
        check(fast, logits, torch.randint(50, shape), mask)


def test_graph_breaks():
    model = Perceptron()

    def function(x):
        y = model(x)
        return y.sin() + 1 if x.sum() > 0 else y[y > 0].cos() * 2

    fast = compiled(function)
    signs = set()
    for rows in range(2, 12):
        x = torch.randn(rows, 7) * 30
        signs.add(bool(x.sum() > 0))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FallbackWarning)
            check(fast, function, x)
    assert len(signs) == 2


def test_numbers_as_arguments_and_results():
    def function(x, count, scale):
        return x[:, :count] * scale + count, x.shape[0] * count - 1, scale

    fast = compiled(function, dynamic=True)
    for rows, count, scale in [
        (3, 2, 0.5),
        (4, 5, 0.25),
        (6, 3, -7.1),
        (2, 30, 1e-3),
        (5, -2, 0.0),
    ]:
        check(fast, function, torch.randn(rows, 9), count, scale)


def test_many_floats_need_two_exports():
    def function(x, scale):
        return x * scale + 1

    fast = compiled(function, dynamic=True)
    for scale in np.linspace(-3, 3, 30).tolist():
        check(fast, function, torch.randn(3), scale)
    assert statistics().exports == 2


def test_a_tiny_constant_is_not_optimised_away():
    def function(x):
        return (x + 1e-9).log()

    fast = compiled(function)
    check(fast, function, torch.rand(5) + 1)
    check(fast, function, torch.zeros(5))


def swap_data(model):
    model.first.weight.data = torch.randn(13, 7)


def write_through_numpy(model):
    model.second.weight.detach().numpy()[2, 3] = 9


CHANGES = {
    "in place": lambda model: model.first.weight.mul_(2),
    "one element through data": lambda model: model.first.weight.data[3, 2:3].add_(1),
    "numpy": write_through_numpy,
    "buffer": lambda model: model.shift.data.neg_(),
    "state dict": lambda model: model.load_state_dict(Perceptron().state_dict()),
    "assigned": lambda model: model.load_state_dict(Perceptron().state_dict(), assign=True),
    "data": swap_data,
    "parameter": lambda model: setattr(model.first, "bias", nn.Parameter(torch.randn(13))),
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_weights_that_change(mode, monkeypatch):
    monkeypatch.setattr(_weights, "MOST_QUICK_CHANGES", 1000)
    with mode():
        model, x = Perceptron(), torch.randn(3, 7)
        fast = compiled(model)
        for name, change in CHANGES.items():
            before = fast(x)
            change(model)
            assert not torch.allclose(model(x), before), name
            check(fast, model, x)
    assert (statistics().exports, statistics().compiles) == (1, 1 + len(CHANGES))


def test_a_change_reaches_every_graph_that_has_the_weight():
    model = Perceptron()
    fast = compiled(model, dynamic=False)
    for _ in range(2):
        check(fast, model, torch.randn(3, 7))
        check(fast, model, torch.randn(4, 7))
        model.first.weight.data.add_(1)


def test_reading_a_weight_compiles_nothing(tmp_path):
    model, x = Perceptron(), torch.randn(3, 7)
    fast = compiled(model)
    fast(x)
    torch.save(model.state_dict(), tmp_path / "weights.pt")
    model.load_state_dict(torch.load(tmp_path / "weights.pt"))
    check(fast, model, x)
    assert statistics().compiles == 1


def test_weights_that_keep_changing_become_inputs_until_they_settle(monkeypatch):
    monkeypatch.setattr(_weights, "FIRST_PATIENCE", 40)
    model, x = Perceptron(), torch.randn(3, 7)
    fast = compiled(model)
    for _ in range(25):
        model.second.weight.normal_()
        check(fast, model, x)
    assert statistics().compiles == 1 + _weights.MOST_QUICK_CHANGES
    for _ in range(40):
        check(fast, model, x)
    assert statistics().compiles == 2 + _weights.MOST_QUICK_CHANGES


def test_a_tensor_that_is_replaced_in_each_call_becomes_an_input():
    model, x, history = Perceptron(), torch.randn(3, 7), []
    fast = compiled(model)
    for _ in range(20):
        model.shift = torch.randn(13)
        history.append(model.shift)
        check(fast, model, x)
    assert statistics().compiles == 1 + _weights.MOST_QUICK_CHANGES


def test_instances_of_one_class_keep_their_own_weights(monkeypatch):
    monkeypatch.setattr(_weights, "_BYTES_WORTH_PACKING", 0)
    models = [Perceptron() for _ in range(5)]
    pairs = [(compiled(model), model) for model in models]
    for fast, model in pairs * 2:
        check(fast, model, torch.randn(3, 7))
    assert (statistics().exports, statistics().compiles) == (1, 5)
    for one, other in zip(models[0].parameters(), models[1].parameters(), strict=True):
        one.data, other.data = other.data, one.data
    for fast, model in pairs:
        check(fast, model, torch.randn(3, 7))


def test_a_model_that_is_dropped_releases_its_bundle(tmp_path):
    def is_mapped():
        with open("/proc/self/maps") as maps:
            return str(tmp_path / "cache") in maps.read()

    model = nn.Linear(300, 200)
    compiled(model)(torch.randn(300))
    assert is_mapped()
    del model
    gc.collect()
    assert not is_mapped()


@pytest.mark.parametrize("owner", ["numpy", "torch"])
def test_a_weight_that_numpy_can_write_to(owner):
    model, x = nn.Linear(600, 500), torch.randn(3, 600)
    array = model.weight.detach().numpy()
    if owner == "numpy":
        model.weight.data = torch.from_numpy(array := array.copy())
    fast = compiled(model)
    assert "shared with NumPy" in the_warning(lambda: check(fast, model, x))
    array[5, 7] = 100
    check(fast, model, x)


def test_weights_in_a_mapped_checkpoint_are_packed_and_watched(tmp_path):
    model, x = nn.Linear(600, 500), torch.randn(3, 600)
    safetensors.torch.save_file(model.state_dict(), tmp_path / "weights")
    model.load_state_dict(safetensors.torch.load_file(tmp_path / "weights"), assign=True)
    fast = compiled(model)
    check(fast, model, x)
    model.weight.data[5, 7] = 100
    check(fast, model, x)
    assert statistics().compiles == 2


def test_a_buffer_that_the_model_changes():
    class Average(Perceptron):
        def forward(self, x):
            self.shift.lerp_(self.first(x).mean(0), 0.25)
            return super().forward(x)

    model = Average()
    twin = copy.deepcopy(model)
    fast = compiled(model)
    for _ in range(6):
        check(fast, twin, torch.randn(3, 7))
        assert_same(model.shift, twin.shift)
    assert statistics().compiles == 1


def test_changed_arguments_that_overlap():
    def function(x, y):
        x.mul_(2)
        return x + y

    fast = compiled(function)
    check(fast, function, torch.randn(5), torch.randn(5))
    ours = torch.randn(7)
    theirs = ours.clone()
    expected = function(theirs[:5], theirs[2:])
    assert "overlaps" in the_warning(lambda: assert_same(fast(ours[:5], ours[2:]), expected))
    assert_same(ours, theirs)


@pytest.mark.parametrize("dynamic", [False, True])
def test_results_share_memory_as_they_do_in_pytorch(dynamic):
    def function(x):
        y = x.exp()
        return y, y.t()[1:], y[-1].expand(2, -1), x[1:, ::2], y.clone(), y.clone(), x.clone()

    fast = compiled(function, dynamic=dynamic)
    for shape in [(3, 5), (6, 4)]:
        x = torch.randn(shape)
        both = [(given, *run(given)) for run, given in [(fast, x), (function, x.clone())]]
        for changed in range(len(both[0])):
            for tensors in both:
                tensors[changed][0].add_(1 + changed)
            assert_same(*both)


def test_results_outlive_later_runs_and_may_be_resized():
    fast = compiled(lambda x: x + 1)
    x = torch.zeros(20_000)
    first, second = fast(x), fast(x + 5)
    assert_same((first, second), (x + 1, x + 6))
    assert first.resize_(50_000).shape == x.resize_(50_000).shape


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_large_result_that_is_not_copied(dtype):
    def function(x):
        return x.t() * 2, x[0] + 1

    fast = compiled(function)
    inputs = [torch.randn(701, 803, dtype=dtype) for _ in range(3)]
    assert_same([fast(x) for x in inputs], [function(x) for x in inputs], 1e-2)


def test_a_signal_during_a_run_is_not_lost():
    model, x = nn.Sequential(*(nn.Linear(512, 512) for _ in range(4))), torch.randn(512, 512)
    fast = compiled(model)
    fast(x)

    def interrupt(*_):
        raise TimeoutError

    before = signal.signal(signal.SIGALRM, interrupt)
    try:
        with pytest.raises(TimeoutError):
            signal.setitimer(signal.ITIMER_REAL, 0.003)
            for _ in range(1000):
                fast(x)
    finally:
        signal.signal(signal.SIGALRM, before)
    check(fast, model, x)


def test_training_goes_on_after_an_evaluation():
    model, x = network(), torch.randn(8, 3, 40, 40)
    fast = compiled(model)
    optimiser = torch.optim.AdamW(model.parameters(), lr=0.1, fused=True)
    for _ in range(2):
        check(fast, model.eval(), x)
        with torch.enable_grad():
            model.train()(x).square().sum().backward()
        optimiser.step()
    check(fast, model.eval(), x)


def test_channels_last():
    model = network().to(memory_format=torch.channels_last)
    check(compiled(model), model, torch.randn(2, 3, 9, 11).to(memory_format=torch.channels_last))


STEPS = [
    lambda x, y: x + y.mean(),
    lambda x, y: x.transpose(0, -1),
    lambda x, y: x[..., 1:] if x.shape[-1] > 2 else x,
    lambda x, y: x[::2],
    lambda x, y: x.contiguous(),
    lambda x, y: x.flatten(0, 1) if x.dim() > 1 else x[None],
    lambda x, y: x.mul_(0.5),
    lambda x, y: x.add_(y.amax()),
    lambda x, y: x.softmax(-1),
    lambda x, y: torch.cat([x, x.tanh()]),
    lambda x, y: x[-1].fill_(2)[None],
]


@pytest.mark.parametrize("seed", range(16))
def test_random_programs_of_views_and_writes(seed):
    draw = random.Random(seed)
    steps = [(draw.choice(STEPS), draw.randrange(k), draw.randrange(k)) for k in range(2, 10)]
    returned = draw.sample(range(10), 4)

    def function(x, y):
        values = [x, y]
        for step, first, second in steps:
            values.append(step(values[first], values[second]))
        return [values[index] for index in returned] + [values[-1].sum()]

    def arguments(bases, layouts):
        return [
            base.permute(order)[..., cut:]
            for base, (order, cut) in zip(bases, layouts, strict=True)
        ]

    fast = compiled(function, dynamic=seed % 2 == 1)
    for _ in range(3):
        ours = [torch.randn([draw.randint(2, 7) for _ in range(3)]) for _ in range(2)]
        theirs = copy.deepcopy(ours)
        layouts = [(draw.sample(range(3), 3), draw.randrange(2)) for _ in ours]
        results = fast(*arguments(ours, layouts)), function(*arguments(theirs, layouts))
        torch.testing.assert_close((results[0], ours), (results[1], theirs), rtol=1e-4, atol=1e-4)
        for tensor in tree_leaves(results):
            tensor.add_(1)
        torch.testing.assert_close((results[0], ours), (results[1], theirs), rtol=1e-4, atol=1e-4)
    assert statistics().kiln_runs >= 3


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16], ids=str)
def test_other_floats(dtype):
    model = Perceptron().to(dtype)
    tolerance = 8 * torch.finfo(dtype).eps
    check(compiled(model), model, torch.randn(3, 7, dtype=dtype), tolerance=tolerance)


def test_integers_booleans_and_empty_tensors():
    def function(x, empty):
        return x // 3, x % -4, (x > 0) & (x < 5), x.sum(), empty * 2, torch.tensor([1, 2]) + x[0]

    check(compiled(function), function, torch.arange(-9, 9), torch.randn(0, 3))


def test_autocast_is_part_of_the_key():
    model, x = network(), torch.randn(2, 3, 9, 11)
    fast = compiled(model)
    check(fast, model, x)
    with torch.autocast("cpu"):
        check(fast, model, x, tolerance=3e-2)


def test_modes_that_the_model_switches():
    model = Perceptron()

    def function(x):
        with torch.no_grad():
            with torch.autocast("cpu"):
                low = model(x)
            return low, model(x)

    with torch.enable_grad():
        check(compiled(function), function, torch.randn(3, 7), tolerance=3e-2)
    assert (statistics().exports, statistics().pytorch_runs) == (1, 0)


def test_a_mode_that_outlasts_the_graph():
    model = Perceptron()

    def function(x):
        torch.set_grad_enabled(False)
        return model(x)

    with torch.enable_grad():
        assert_same(compiled(function)(torch.ones(7)), model(torch.ones(7)))
        assert not torch.is_grad_enabled()
    assert statistics().kiln_runs == 1


def test_gradients_come_from_pytorch():
    model, x = Perceptron(), torch.randn(3, 7)
    fast = compiled(model)
    with torch.enable_grad():
        assert "torch.no_grad()" in the_warning(lambda: [fast(x), fast(x[:2])])
        gradients = [torch.autograd.grad(run(x).sum(), model.first.weight) for run in (fast, model)]
        assert_same(*gradients)
        model.requires_grad_(False)
        check(fast, model, x)


def test_training_mode_follows_the_seed_and_updates_statistics():
    model, x = network().train(), torch.randn(4, 3, 9, 11)
    twin = copy.deepcopy(model)
    fast = compiled(model)

    def run():
        for seed in range(2):
            results = []
            for each in (fast, twin):
                torch.manual_seed(seed)
                results.append(each(x))
            assert_same(*results)

    assert "training mode" in the_warning(run)
    assert_same(model.state_dict(), twin.state_dict())


@torch.library.custom_op("kiln_test::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


twice.register_fake(torch.empty_like)


@torch.compiler.allow_in_graph
def opaque(x):
    return x + 1


OBSTACLES = {
    "kiln_test.twice": twice,
    "opaque": opaque,
    "complex64": lambda x: torch.view_as_complex(torch.stack([x, x], -1)).abs().sum() + x,
    "lgamma": lambda x: x.lgamma().digamma(),
    "as_strided": lambda x: x.as_strided(x.shape, (1, 1)),
    "depends on data": lambda x: x[x[:, 0] > 0],
    "cond": lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)),
}


@pytest.mark.parametrize("reason", OBSTACLES)
def test_only_the_obstacle_runs_in_pytorch(reason):
    before, after = nn.Linear(4, 7), Perceptron()

    def function(x):
        return after(OBSTACLES[reason](before(x)))

    fast = compiled(function, dynamic=True, fullgraph=True)
    inputs = [torch.randn(rows, 4) for rows in (12, 19, 15)]
    message = the_warning(lambda: [check(fast, function, x) for x in inputs])
    assert reason in message and "part of a graph" in message
    assert statistics().kiln_runs == 2 * len(inputs)


def mistranslate(monkeypatch, operator, replacement):
    translate = _export._translate.translate

    def with_replacement(program):
        model = translate(program)
        for node in model.graph:
            node.op_type = node.op_type.replace(operator, replacement)
        return model

    monkeypatch.setattr(_export._translate, "translate", with_replacement)


def test_a_node_that_the_compiler_refuses(monkeypatch):
    mistranslate(monkeypatch, "Sinh", "Unheard")
    model, x = nn.Sequential(nn.Linear(4, 7), Perceptron()), torch.randn(3, 4)

    def function(x):
        return model[1](model[0](x).sinh()).sinh()

    assert "Unheard" in the_warning(lambda: check(compiled(function), function, x))
    assert statistics().kiln_runs == 2
    work = statistics().exports, statistics().compiles
    torch.compiler.reset()
    check(compiled(function), function, x)
    assert (statistics().exports, statistics().compiles) == work


def test_a_wrong_translation_is_caught(monkeypatch):
    mistranslate(monkeypatch, "Sin", "Cos")
    x = torch.randn(9)
    message = the_warning(lambda: assert_same(compiled(lambda x: x.sin())(x), x.sin()))
    assert "differ from PyTorch's" in message


def test_other_devices_and_transforms():
    model, x = Perceptron().to("meta"), torch.empty(3, 7, device="meta")
    assert "'meta'" in the_warning(lambda: compiled(model)(x))
    mapped, x = torch.vmap(lambda row: row.dot(row.sin())), torch.randn(3, 7)
    assert "torch.func" in the_warning(lambda: assert_same(compiled(mapped)(x), mapped(x)))
    assert statistics().exports == 0


def test_bad_arguments_raise_pytorchs_error():
    model = nn.Embedding(10, 4)
    fast = compiled(model)
    for _ in range(2):
        with pytest.raises(IndexError):
            fast(torch.tensor([3, 10]))
        check(fast, model, torch.tensor([3, 9]))


def test_a_failing_compiler_is_not_remembered(tmp_path):
    model, x = Perceptron(), torch.randn(3, 7)
    (tmp_path / "file").touch()
    broken = compiled(model, {"store": tmp_path / "file"})
    assert "does not compile" in the_warning(lambda: assert_same(broken(x), model(x)))
    torch.compiler.reset()
    check(compiled(model), model, x)


def test_options():
    model, x = nn.Linear(64, 32), torch.randn(5, 64)
    exact = compiled(model, {"threads": 1})(x)
    rounded = compiled(model, {"precision": "bf16"})(x)
    assert_same(exact, model(x))
    assert 1e-4 < (rounded - exact).abs().max() < 5e-2
    with pytest.raises(Exception, match="no option 'precison'"):
        compiled(model, {"precison": "bf16"})(x)


def test_concurrent_calls():
    model = Perceptron()
    fast = compiled(model, dynamic=True)
    fast(torch.randn(2, 7))

    def run(rows):
        with torch.no_grad():
            x = torch.randn(rows, 7)
            assert_same(fast(x), model(x))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(run, range(2, 200)))
    assert statistics().kiln_runs == 199
