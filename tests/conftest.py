import os

os.environ["JAXWM_OFFLINE"] = "1"
os.environ["JAX_NUM_CPU_DEVICES"] = "2"  # so that every test runs the sharded code
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import hypothesis
import pytest

from tests import toys

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30)
hypothesis.settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Few and long tests go first, so that neither worker is left to finish alone."""
    items.sort(key=lambda item: item.path.name not in ("test_kills.py", "test_scaling.py"))


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    """No test touches the user's caches or the checkout."""
    monkeypatch.setenv("JAXWM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("jaxwm.ogbench.sources.OGBENCH_CACHE", str(tmp_path / "ogbench"))
    monkeypatch.setattr("jaxwm.ogbench.sources.HOSTS", ())
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def unoptimised():
    """Compiles faster. Only for modules that test plumbing, and no result that XLA could alter."""
    import jax

    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
    jax.clear_caches()


@pytest.fixture(scope="session")
def dataset():
    return toys.pendulum_dataset()


@pytest.fixture(scope="session")
def trained(dataset):
    from jaxwm.runs.train import train

    return train(dataset, toys.LEARNING)
