"""`torch.compile(module, backend="netkiln")` behaves as the module does."""

import contextlib
import copy
import gc
import warnings
import weakref

import numpy as np
import pytest

import netkiln
from live_torch import import_torch


@pytest.fixture
def torch(tmp_path, monkeypatch):
    monkeypatch.setenv("NETKILN_CACHE", str(tmp_path / "cache"))
    with warnings.catch_warnings(action="ignore"):  # of what PyTorch deprecates
        (torch := import_torch()).compiler.reset()
        with torch.no_grad():
            yield torch


@pytest.fixture
def compilations(torch, monkeypatch):
    from netkiln.backend import cache

    def counted(*arguments, compile_program=cache.compile_program):
        programs.append(arguments[0])
        return compile_program(*arguments)

    programs = []
    monkeypatch.setattr(cache, "compile_program", counted)
    return programs


def compiled(torch, function, **options):
    return torch.compile(function, backend="netkiln", **options)


def test_the_cache_serves_only_the_same_graph_weights_and_options(torch, compilations, tmp_path):
    module, x = torch.nn.Linear(40, 3), torch.randn(2, 40)

    def count_after(module, x=x, **options):
        torch.compiler.reset()
        torch.testing.assert_close(compiled(torch, module, **options)(x), module(x))
        return len(compilations)

    assert count_after(module) == count_after(copy.deepcopy(module)) == 1
    (entry,) = (tmp_path / "cache").iterdir()
    assert entry.parent.stat().st_mode & 0o077 == 0
    entry.write_bytes(entry.read_bytes()[:-9])
    assert count_after(module) == count_after(module) == 2
    assert count_after(module, options={"tuned": False}) == 3
    assert count_after(module, x[:1]) == 4
    module.weight[2, 39] += 1
    assert count_after(module) == 5


def test_the_cache_drops_its_oldest_entries_and_nothing_else(torch, monkeypatch, tmp_path):
    monkeypatch.setattr("netkiln.backend.cache._MOST_BYTES", 1)
    (folder := tmp_path / "cache").mkdir()
    for name in f"{'a' * 64}.vmfb", "mine.vmfb":
        (folder / name).write_text("old")
    compiled(torch, torch.nn.Tanh())(torch.ones(2))
    assert sorted(path.read_bytes() == b"old" for path in folder.iterdir()) == [False, True]
    assert (folder / "mine.vmfb").exists()


def test_a_cache_that_cannot_be_written_is_done_without(torch, tmp_path):
    (tmp_path / "cache").write_text("a file")
    assert compiled(torch, lambda x: x + 1)(torch.ones(())) == 2


def test_every_change_of_a_weight_is_followed(torch, compilations):
    module, twin, x = torch.nn.Linear(4, 3), torch.nn.Linear(4, 3), torch.randn(2, 4)
    module.bias = torch.nn.Parameter(torch.from_numpy(np.ones(3, np.float32)))
    bank = torch.randn(2, 3, 4)
    runs = compiled(torch, module), compiled(torch, lambda x: module(x).relu().neg())
    for change in (
        lambda: None,
        lambda: module.bias.data[1].add_(1),
        lambda: setattr(module.weight, "data", torch.randn(3, 4)),
        lambda: module.load_state_dict(twin.state_dict()),
        lambda: setattr(module.weight, "data", bank[0]),
        lambda: None,
        lambda: setattr(module.weight, "data", bank[1]),
    ):
        change()
        torch.testing.assert_close([run(x) for run in runs], [module(x), -module(x).relu()])
    count = len(compilations)
    module.weight.numpy()
    torch.testing.assert_close(runs[0](x), module(x))
    assert len(compilations) == count == 12


def test_modules_of_one_class_keep_their_own_weights(torch):
    modules, x = [torch.nn.Linear(4, 3) for _ in range(2)], torch.randn(2, 4)
    run = compiled(torch, lambda module, x: module(x))
    for module in modules * 2:
        torch.testing.assert_close(run(module, x), module(x))


def test_compiled_code_goes_with_its_module(torch, monkeypatch):
    sessions = weakref.WeakSet()
    monkeypatch.setattr("netkiln.runtime.session._SESSIONS", sessions)
    run, module = compiled(torch, lambda module, x: module(x)), torch.nn.Linear(4, 3)
    run(module, torch.ones(4))
    assert len(sessions) == 1
    del module
    gc.collect()
    assert not sessions


def test_sizes_that_vary_are_compiled_once_more(torch, compilations):
    def function(x, gain):
        return (x.reshape(-1) * gain).softmax(0) * x.shape[0]

    run = compiled(torch, function)
    for rows in 2, 3, 7, 20:
        torch.testing.assert_close(run(x := torch.randn(rows, 3), 0.5), function(x, 0.5))
    assert len(compilations) == 2


@pytest.mark.parametrize(("numbers", "count"), [((2, 3, 4, 5), 2), ((0.1, 0.2, 0.3, -7.0, 0.9), 3)])
def test_a_number_that_varies_is_soon_left_open(numbers, count, torch, compilations):
    run, x = compiled(torch, lambda x, n: x * n), torch.randn(3)
    torch.testing.assert_close([run(x, n) for n in numbers], [x * n for n in numbers])
    assert len(compilations) == count


def test_sizes_that_cannot_be_symbols_are_fixed(torch):
    run = compiled(torch, torch.nn.functional.pdist, dynamic=True)
    for x in torch.randn(3, 2), torch.randn(5, 2), torch.randn(3, 2):
        torch.testing.assert_close(run(x), torch.nn.functional.pdist(x))


def test_changes_to_inputs_and_buffers_reach_the_caller(torch, compilations):
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x):
            self.total += x[0].mul_(2)
            return self.total + 1

    eager, run = Counter(), compiled(torch, counter := Counter())
    for x in torch.randn(3, 2, 3):
        ours, theirs = x.clone(), x.clone()
        torch.testing.assert_close(
            (run(ours), ours, counter.total), (eager(theirs), theirs, eager.total)
        )
    assert len(compilations) == 1


def test_views_and_strides_survive_a_break_in_the_graph(torch):
    def function(x):
        y = x * 2
        turned, row, own, wide = y.t(), y[1], x[:, 1:], y[:1].expand(4, 3)
        torch._dynamo.graph_break()
        row.data.add_(5), own.data.zero_()
        return turned, wide, x

    x = torch.randn(2, 3)
    actual, expected = compiled(torch, function)(x.clone()), function(x.clone())
    torch.testing.assert_close(actual, expected, check_stride=True)


def test_it_runs_in_any_mode_but_takes_no_gradients(torch):
    module, x = torch.nn.Linear(4, 3), torch.randn(2, 4)
    with torch.inference_mode():
        torch.testing.assert_close(compiled(torch, module)(x.clone()), module(x))
    with torch.enable_grad():
        torch.testing.assert_close(y := compiled(torch, module)(x), module(x))
        with pytest.raises(netkiln.NetkilnError, match="for inference"):
            (y.relu_().sum() + module.bias.sum()).backward()


def test_training_mode_and_unknown_options_are_refused(torch):
    with pytest.raises(netkiln.NetkilnError, match=r"training mode.*eval\(\)"):
        compiled(torch, torch.nn.Sequential(torch.nn.BatchNorm1d(3)))(torch.randn(2, 3))
    with pytest.raises(Exception, match="there is no option 'fast'"):
        compiled(torch, lambda x: x + 1, options={"fast": True})(torch.ones(1))


def test_random_numbers_follow_pytorchs_seed_and_never_repeat(torch):
    def function(x):
        first = torch.rand_like(x)
        torch._dynamo.graph_break()
        return torch.cat([first, torch.rand_like(x)])

    def draws():
        torch.manual_seed(5)
        return torch.cat([run(torch.ones(4)) for _ in range(2)])

    run = compiled(torch, function)
    assert torch.equal(draws(), draws()) and len(draws().unique()) == 16


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
@pytest.mark.parametrize("is_inside", [False, True])
def test_autocast_is_followed(is_inside, half, torch):
    dtype = getattr(torch, half)

    def function(x):
        with torch.autocast("cpu", dtype) if is_inside else contextlib.nullcontext():
            return layer(x)

    layer, x = torch.nn.Linear(2, 2), torch.ones(2)
    with torch.autocast("cpu", dtype, enabled=not is_inside):
        torch.testing.assert_close(compiled(torch, function)(x), function(x))


def test_layers_with_float_settings_take_any_size(torch, compilations):
    with torch.inference_mode():
        layer = torch.nn.LayerNorm(3)
        run = compiled(torch, layer, dynamic=True)
        for x in torch.randn(2, 3), torch.randn(5, 3):
            torch.testing.assert_close(run(x), layer(x))
    assert len(compilations) == 1


def test_a_graph_may_lack_inputs_or_results_and_may_read_numpy(torch):
    layer, offsets = torch.nn.Linear(2, 2), np.float32([1, 2])

    def function():
        weights = layer.weight * 2
        torch._dynamo.graph_break()
        with torch.no_grad():
            weights + 1
            torch._dynamo.graph_break()
            return weights + torch.from_numpy(offsets), torch.is_grad_enabled()

    with torch.enable_grad():
        torch.testing.assert_close(results := compiled(torch, function)(), function())
        assert torch.is_grad_enabled() and not results[0].requires_grad


def test_operands_whose_memory_it_cannot_follow_are_refused(torch):
    array = np.ones(3, np.float32)
    with pytest.raises(netkiln.NetkilnError, match="shares memory with another"):
        compiled(torch, lambda x, y: x.add_(1) + y)(*map(torch.from_numpy, (array, array)))
    with pytest.raises(netkiln.NetkilnError, match="start their memory"):
        compiled(torch, lambda x: x.as_strided([2], [1], 2) + 1)(torch.arange(6.0)[2:])
