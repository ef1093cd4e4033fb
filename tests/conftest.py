import gc

import host_card
import jax
import matplotlib
import pytest
from hypothesis import settings

from jaxvdbe.engine.cuda import cards

gc.set_threshold(100_000)
matplotlib.use("agg")
jax.config.update("jax_numpy_rank_promotion", "raise")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture
def compilations():
    """A list that gains an entry whenever XLA compiles a program."""
    seen = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture(scope="session", autouse=True)
def _own_program_cache(tmp_path_factory):
    """Commands that tests start keep their compiled programs out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path_factory.mktemp("programs")))
        yield


def pytest_addoption(parser):
    parser.addoption(
        "--need-compilers",
        action="store_true",
        help="Fail, and do not skip, without a C++ compiler or without NVRTC.",
    )


@pytest.fixture
def lacking(request):
    """What a test calls with the name of a compiler that is not there."""
    return pytest.fail if request.config.getoption("--need-compilers") else pytest.skip


@pytest.fixture
def card(monkeypatch, lacking):
    """Printed kernels are the default: on the GPU if there is one, and else built for the host."""
    if cards.card_of(jax.devices()[0]) is None:
        if host_card.COMPILER is None:
            lacking("there is no C++ compiler")
        monkeypatch.setattr(cards, "card_of", lambda device: host_card.HostCard())
    return cards.card_of(jax.devices()[0])
