import os
import subprocess
import sys
import zipfile
from dataclasses import replace

import chex
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import bridge
from jaxwm.errors import InputError
from tests import toys

KEYS = (
    "checkpoint_format model_config model schema environment_names trajectory_metadata metrics step"
)


@pytest.fixture
def path(tmp_path, trained):
    bridge.save(trained, tmp_path / "model.pt")
    return tmp_path / "model.pt"


@pytest.mark.parametrize(("width", "numbers"), [(28, 147_550), (37, 152_185)])
def test_a_consumer_needs_only_torch_load_and_a_sequential(tmp_path, width, numbers):
    model = toys.random_mlp(width, 5)
    bridge.save(model, tmp_path / "model.pt")
    payload = torch.load(tmp_path / "model.pt")
    tensors = payload["model"]
    assert set(payload) == set(KEYS.split())
    assert payload["checkpoint_format"] == "ogbench.deterministic_mlp.export.v1"
    assert (len(tensors), sum(tensor.numel() for tensor in tensors.values())) == (12, numbers)

    layers = [nn.Linear(width + 5, 256), nn.SiLU(), nn.Linear(256, 256), nn.SiLU()]
    network = nn.Sequential(*layers, nn.Linear(256, 256), nn.SiLU(), nn.Linear(256, width))
    weights = {k.removeprefix("network."): v for k, v in tensors.items() if "network." in k}
    network.load_state_dict(weights, strict=True)
    state, actions = toys.random_inputs(model, 32, 1)
    offset, scale = tensors["state_normalizer.offset"], tensors["state_normalizer.scale"]
    x = (torch.tensor(state) - offset) / scale
    u = torch.tensor(actions[:, 0]) - tensors["action_normalizer.offset"]
    change = network(torch.cat([x, u / tensors["action_normalizer.scale"]], 1)).detach()
    expected = model.rollout(state, actions)[:, 0]
    np.testing.assert_allclose((x + change) * scale + offset, expected, atol=1e-5)


def test_the_round_trip_is_exact_and_both_sides_roll_out_alike(path, trained):
    loaded, module = bridge.load(path), bridge.load_torch(path)
    chex.assert_trees_all_equal(loaded, trained)
    assert loaded.metadata.items() >= trained.metadata.items()
    state, actions = (np.clip(x, -1, 1) for x in toys.random_inputs(trained, 4, 100))
    ignored = {"noise": np.ones(3), "seed": 5, "num_steps": 2, "environment": "any"}
    in_torch = module.rollout(state, actions, **ignored).detach()
    np.testing.assert_allclose(in_torch, loaded.rollout(state, actions, **ignored), atol=1e-4)
    torch.testing.assert_close(module(state, actions[:, 0]), in_torch[:, 0])


def test_a_foreign_file_needs_only_its_tensors_and_keeps_its_other_entries(path):
    ours = torch.load(path)
    foreign = {"model_config": {"width": "?"}, "schema": [1], "step": 7, "own": torch.ones(2)}
    torch.save(foreign | {key: ours[key] for key in ("checkpoint_format", "model")}, path)
    bridge.save(bridge.load(path), path)
    again = torch.load(path)
    assert all(str(again[key]) == str(value) for key, value in foreign.items())


def test_the_torch_side_works_without_jax(path, trained):
    script = f"""
import sys
sys.modules.update(dict.fromkeys("jax flax optax orbax ogbench mujoco platformdirs".split()))
import torch, bridge
module = bridge.load_torch({str(path)!r})
print(*module.rollout(torch.zeros(1, 3), torch.ones(1, 2, 1))[0, 1].tolist())
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=toys.ROOT, text=True)
    expected = trained.rollout(np.zeros((1, 3)), np.ones((1, 2, 1)))[0, 1]
    np.testing.assert_allclose(np.float32(output.split()), expected, atol=1e-5)


def edited(change):
    def edit(path):
        payload = torch.load(path)
        change(payload)
        torch.save(payload, path)

    return edit


def flip_one_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("code was run",)


@pytest.mark.parametrize("load", [bridge.load, bridge.load_torch])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (edited(lambda p: p.update(checkpoint_format="other.v9")), "unknown checkpoint_format"),
        (edited(lambda p: p["model"].pop("network.2.weight")), "'network.2.weight' is missing"),
        (edited(lambda p: p["model"].update({"network.4.weight": torch.ones(2, 2)})), "has shape"),
        (edited(lambda p: p["model"].update(more=torch.ones(1))), "not one of the format's"),
        (edited(lambda p: p.update(metrics=Trap())), "only tensors and plain"),
        (flip_one_bit, "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "cut short"),
        (lambda path: path.write_text("hello"), "not a PyTorch checkpoint"),
        (lambda path: zipfile.ZipFile(path, "w").close(), "not a PyTorch checkpoint"),
        (lambda path: torch.save(torch.ones(1), path), "not a world model export"),
        (lambda path: path.unlink(), "No such file"),
    ],
)
def test_a_bad_file_gets_one_line(path, load, spoil, message):
    spoil(path)
    with pytest.raises(InputError, match=rf"model\.pt.*{message}") as error:
        load(path)
    assert "\n" not in str(error.value) and not (path.parent / "code was run").exists()


def test_an_export_that_could_not_be_read_back_replaces_nothing(path, trained):
    before = path.read_bytes()
    with pytest.raises(InputError, match="only tensors and plain"):
        bridge.save(replace(trained, metadata={"metrics": {"loss": np.float32(1)}}), path)
    assert path.read_bytes() == before


@given(st.lists(st.integers(1, 9), min_size=5, max_size=5), st.integers(0, 99))
def test_any_mlp_survives_the_round_trip(widths, seed):
    model = toys.random_mlp(*widths[:2], seed, hidden=tuple(widths[2:]))
    chex.assert_trees_all_equal(bridge.from_payload(bridge.to_payload(model)), model)
