import pytest
import torch

from firmware_bridge.errors import CheckFailed, InputError
from sim_train.networks import Mlp
from sim_train.pruning import recovery, search
from sim_train.pruning.units import cut
from sim_train.run import Run
from sim_train.seeds import seeded


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def _brief_distillation(monkeypatch):
    monkeypatch.setattr(recovery, "_DISTIL_UPDATES", 100)


def test_cutting_duplicate_units_changes_nothing():
    with seeded(0):
        network, inputs = Mlp(5, [12, 8], 2), torch.randn(2000, 5)
    for layer in network.linears[:-1]:
        half = layer.out_features // 2
        layer.weight.data[half:] = layer.weight.data[:half]
    before = network(inputs)
    cut(network, [6, 4], inputs)
    assert [tuple(layer.weight.shape) for layer in network.linears] == [(6, 5), (4, 6), (2, 4)]
    torch.testing.assert_close(network(inputs), before, atol=1e-2, rtol=0)


def test_pruning_backs_off_and_writes_a_smaller_run(quick_run, tmp_path, monkeypatch):
    objections = iter(["too small", None])
    monkeypatch.setattr(search, "_objection", lambda *_: next(objections))
    before = snapshot(quick_run)
    result = search.prune(quick_run, tmp_path / "pruned", keep=0.25)
    assert (result.rejected, result.actor_layers) == (["4-4: too small"], [6, 6])
    sizes = []
    for run in (Run(tmp_path / "pruned"), Run(quick_run)):
        agent = run.agent()
        sizes.append(agent.policy.network.size + run.monitor(agent).critic.network.size)
    assert result.size_ratio == sizes[0] / sizes[1] < 0.5
    assert snapshot(quick_run) == before


def test_nothing_is_written_when_no_size_keeps_the_results(quick_run, tmp_path, monkeypatch):
    monkeypatch.setattr(search, "MAX_RETURN_LOSS", -1.0)  # asks for twice the return
    with pytest.raises(CheckFailed, match="13-13: the return fell"):
        search.prune(quick_run, tmp_path / "pruned", keep=0.8)
    assert not (tmp_path / "pruned").exists()


def test_a_run_is_not_pruned_over_itself(quick_run):
    with pytest.raises(InputError, match="destroy the original"):
        search.prune(quick_run, quick_run, overwrite=True)
