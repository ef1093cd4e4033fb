import io
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support import FOREST, FOREST_REWARDS, ROOT, command

import jaxvdbe as vd
from jaxvdbe.cli import gallery
from jaxvdbe.sweeps.describe import settings
from jaxvdbe.sweeps.files import sweep_file

CLEAN = """\
episodes = 40
seeds = 6
record = ["exploration", "q", "epsilon"]

[environment]
map = "maps/maze.txt"
step_reward = -1

[[learner]]
name = "q_learning"
alpha = [0.5, 1.0]

[[strategy]]
name = "vdbe_softmax"
sigma = [0.1, 1, 10]

[[strategy]]
name = "greedy"
label = "=[b]$x$"
"""


@pytest.fixture
def write(tmp_path):
    (tmp_path / "maps").mkdir()
    (tmp_path / "maps/maze.txt").write_bytes(b"S.#\r\n..G\r\n")

    def write(text):
        (tmp_path / "study.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "study.toml"

    return write


def described(path):
    return [settings(plan) for plan in sweep_file.read(path).plans()]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n").replace('"maps/maze.txt"', r"'maps\maze.txt'"),
        CLEAN.replace("vdbe_softmax", "VDBE-Softmax").replace("q_learning", " Q Learning"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("1.0", "1").replace("= 40", "= 40.0").replace("= -1", "= -1.0"),
        CLEAN.replace("sigma", "Sigma")
        .replace("step_reward", "step-reward")
        .replace("name", "Name"),
        CLEAN.replace("[[learner]]", "[learner]").replace(
            "seeds = 6", "seeds = [0, 1, 2, 3, 4, 5]"
        ),
        CLEAN.replace("[0.1, 1, 10]", "{ log = [0.1, 10], count = 3 }"),
        CLEAN.replace("[0.5, 1.0]", "{ linear = [0.5, 1], count = 2 }"),
    ],
)
def test_a_file_as_people_type_it_is_the_same_sweep(write, text):
    assert described(write(text)) == described(write(CLEAN))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("episodes", "episods", "did you mean 'episodes'"),
        ("episodes = 40", "", "episodes is missing"),
        ("step_reward = -1", "bin = 2", "move bin to the top"),
        ("seeds = 6", "", "seeds is missing"),
        ("sigma", "sigam", "strategy 1: unknown key 'sigam': did you mean 'sigma'"),
        ("vdbe_softmax", "vdbe_sofmax", "did you mean 'vdbe_softmax'"),
        ('name = "q_learning"', 'nme = "q_learning"', "did you mean 'name'"),
        ("map =", "mapp =", "did you mean 'map'"),
        ("step_reward", "step_rewrd", "did you mean 'step_reward'"),
        ("step_reward = -1", 'name = "testbed"', "exactly one of"),
        ("[0.1, 1, 10]", "[0.1, 0]", "sigma must be greater than 0"),
        ("[0.1, 1, 10]", '"0,5"', "sigma must be a number"),
        ("[0.1, 1, 10]", "0,5", "not valid TOML.*line 15.*sigma = 0,5"),
        ("[0.1, 1, 10]", "{ log = [0, 1], count = 3 }", "greater than 0"),
        ("[0.1, 1, 10]", "{ log = [1, 2] }", "write a range as"),
        ("[0.1, 1, 10]", "{ log = [1, 2], count = 1e9 }", "count must be from 2"),
        ("maps/maze", r"maps\maze", "Write paths with /"),
        ('"=[b]$x$"', '"VDBE_softmax"', "its own label"),
        ('"greedy"', '"missing_module:Own"', "cannot import missing_module"),
        ('"greedy"', '"jaxvdbe.strategies:Gredy"', "did you mean 'Greedy'"),
        ('"greedy"', '"jaxvdbe.learners:Sarsa"', "must be an instance of Strategy"),
        ('"q_learning"', '"linear_sarsa"', "features is missing"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(write, old, new, message):
    with pytest.raises(ValueError, match=f"study.toml: .*{message}"):
        described(write(CLEAN.replace(old, new)))


def test_a_file_can_ask_for_float64(write):
    assert described(write('precision = "float64"\n' + CLEAN))[0]["precision"] == "float64"
    with pytest.raises(ValueError, match="unknown precision 'half'"):
        described(write('precision = "half"\n' + CLEAN))


def test_files_in_other_encodings_or_too_large_are_refused(write):
    for content, message in (CLEAN.encode("utf-16"), "not UTF-8"), (b" " * 2**25, "past the limit"):
        with pytest.raises(ValueError, match=message):
            described(write(content))


@pytest.mark.parametrize(
    ("environment", "features", "states"),
    [
        ('gymnasium = "FrozenLake-v1"\nmap_name = "8x8"', "{ aggregate = [2, 4] }", 64),
        ('arrays = "forest.npz"\nmax_steps = 9', '"phi.npy"', 3),
        ('table = "walk.csv"\nmax_steps = 9\nend_states = ["b"]', '"one_hot"', 2),
        ('map = "maps/maze.txt"\nlegend = { "#" = "H" }', '"one_hot"', 6),
        ('name = "Testbed"\narms = 3', '"one-hot"', 1),
    ],
)
def test_every_source_of_tasks_and_features(write, tmp_path, environment, features, states):
    np.savez(tmp_path / "forest.npz", transitions=FOREST, rewards=FOREST_REWARDS)
    (tmp_path / "walk.csv").write_text("state,action,next_state,reward\na,go,b,1\n")
    np.save(tmp_path / "phi.npy", np.ones((3, 2)))
    text = CLEAN.replace('map = "maps/maze.txt"\nstep_reward = -1', environment)
    text = text.replace(
        '"q_learning"', f'"linear_sarsa"\noptimizer = "adam"\nfeatures = {features}'
    )
    found = described(write(text))[0]
    assert (found["task"]["states"], found["learner"]["optimizer"]) == (states, "adam")


def test_every_built_in_method_has_a_name_in_files(write):
    from jaxvdbe.learners import LEARNERS
    from jaxvdbe.strategies import STRATEGIES

    text = CLEAN.partition("[[learner]]")[0]
    for kind in LEARNERS:
        extra = 'features = "one_hot"\n' * kind.__name__.startswith("Linear")
        text += f'[[learner]]\nname = "{kind.__name__}"\n{extra}'
    text += "".join(f'[[strategy]]\nname = "{kind.__name__}"\n' for kind in STRATEGIES)
    assert len(described(write(text.replace('"SarsaLambda"', '"Sarsa(λ)"\nlambda = 0.5')))) == 80


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("experiments/sweeps/*.toml")), ids=lambda p: p.name
)
def test_the_example_files_are_sound(path):
    assert sweep_file.read(path).plans()


def test_a_refusal_is_one_line_and_writes_nothing(write, tmp_path):
    bad = write(CLEAN.replace("sigma", "sigam"))
    for arguments in ("run", bad), ("run", tmp_path / "absent.toml"), ("plot", tmp_path / "maps"):
        done = command(*arguments, "--out", tmp_path / "out")
        assert done.returncode == 2 and done.stderr.startswith("Error: ")
        assert done.stderr.count("\n") == 1 and not (tmp_path / "out").exists()


BUGS = {
    "in a method": "class Own(vd.Greedy):\n  def update(self, *_): return int('x')",
    "in a learner": "class Own(vd.Sarsa):\n  def bootstrap(self, _): return int('x')",
    "in a constructor": "class Own(vd.Greedy):\n  def __post_init__(self): int('x')",
    "at import": "int('x')",
}


@pytest.mark.slow
@pytest.mark.parametrize("where", BUGS)
def test_a_bug_shows_its_traceback(write, tmp_path, where):
    (tmp_path / "buggy.py").write_text(f"import jaxvdbe as vd\n{BUGS[where]}")
    replaced = '"q_learning"' if where == "in a learner" else '"greedy"'
    done = command("run", write(CLEAN.replace(replaced, '"buggy:Own"')), "--out", tmp_path / "s")
    assert done.returncode == 1 and "Traceback" in done.stderr and "buggy.py" in done.stderr


@pytest.mark.slow
def test_plots_of_runs_that_all_diverged_say_so(write, tmp_path):
    text = CLEAN.replace('"q_learning"', '"linear_q_learning"\nfeatures = "one_hot"')
    text = text.replace('"greedy"', '"epsilon_greedy"\nepsilon = 1')
    store = tmp_path / "s"
    assert (
        command("run", write(text.replace("0.5, 1.0", "50, 500")), "--out", store).returncode == 0
    )
    figures = dict(gallery.draw_all(store, None, 1))
    assert len(figures) > 10
    for name, figure in figures.items():
        figure.savefig(io.BytesIO(), dpi=20)
        assert "All runs diverged" in [text.get_text() for text in figure.axes[0].texts], name


def test_help_imports_nothing_heavy():
    script = (
        "import sys, jaxvdbe.cli.main; print([m for m in ('jax', 'numpy') if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.mark.slow
def test_run_summary_and_plot(write, tmp_path):
    store = tmp_path / "store.zarr"
    assert command("run", write(CLEAN), "--out", store).returncode == 0
    table = pd.read_csv(io.StringIO(command("summary", store, "--csv").stdout))
    assert table.strategy.unique().tolist() == ["vdbe_softmax", "'=[b]$x$"]
    returns = vd.open_store(store)["q_learning/vdbe_softmax"].returns
    assert table["mean"][0] == pytest.approx(float(returns.sel(alpha=0.5, sigma=0.1).mean()))
    text = command("summary", store).stdout
    assert "=[b]$x$" in text and "Best setting" in text and "Worst case" in text
    assert "p_holm" in command("summary", store, "--against", "sigma=1, alpha=1").stdout
    drawn = command("plot", store, "--out", tmp_path / "plots", "--format", "svg")
    assert drawn.returncode == 0 and not drawn.stderr
    for kind in "curves", "sigma-sensitivity", "heat-map", "exploration", "best-epsilon-grid":
        assert "<svg" in (tmp_path / f"plots/q_learning-vdbe_softmax-{kind}.svg").read_text()


@pytest.mark.slow
def test_tune_from_a_file():
    lines = command("tune", ROOT / "experiments/sweeps/tune_sigma.toml").stdout.splitlines()
    assert 0.43 < float(lines[1].removeprefix("  sigma = ")) < 1.9 and "640 runs" in lines[-1]


def test_ctrl_c_reaches_a_sweep_in_the_middle_of_a_long_run():
    script = """
import signal
import jaxvdbe as vd
from jaxvdbe.sweeps import worker
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits "ignore".
run = worker._Compiled.run
worker._Compiled.run = lambda *arguments: print(flush=True) or run(*arguments)
vd.sweep(vd.envs.bandit_world(), vd.Sarsa(), vd.VDBE(), episodes=2 * 10**7, bin=10**6, seeds=999)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        try:
            assert b"KeyboardInterrupt" in process.communicate(timeout=60)[1]
        finally:
            process.kill()
