"""Arrays, their files, and tables of transitions.

In the ring, action 1 moves on round three states and action 0 stays. State 2 pays 1, so at γ = 0.5
the values are 0.5, 1 and 2.
"""

import io

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import io as matlab
from scipy import sparse
from support import KEY, assert_mean_is

import jaxvdbe as vd
from jaxvdbe.envs import from_arrays, from_npz, from_table

P = np.array([np.eye(3), np.roll(np.eye(3), 1, 1)])
R = np.array([[0, 0], [0, 0], [1, 1.0]])
RING = [0.5, 1, 2]


def cell(matrices):
    cells = np.empty((1, len(matrices)), object)
    for at, matrix in enumerate(matrices):
        cells[0, at] = matrix
    return cells


FULL = np.broadcast_to(R.T[..., None], P.shape)
FORMS = [
    (P.transpose(1, 2, 0), R),
    (P.transpose(1, 2, 0), FULL.transpose(1, 2, 0)),
    (cell(list(map(sparse.csc_matrix, P))), cell(list(map(sparse.csc_matrix, FULL)))),
    (cell(P)[0], cell(FULL)[0]),
    (P, sparse.csr_matrix(R)),
    (P, R[:, :1]),
]


@pytest.mark.parametrize(("transitions", "rewards"), FORMS)
def test_the_forms_of_matlab_and_r_in_memory_and_in_a_file(transitions, rewards, tmp_path):
    matlab.savemat(tmp_path / "a.mat", {"P": transitions, "R": rewards, "max_steps": 9, "T": 5})
    for env in from_arrays(transitions, rewards, max_steps=9), from_npz(tmp_path / "a.mat"):
        assert vd.optimal_values(env, 0.5) == pytest.approx(RING)


def test_with_as_many_actions_as_states_the_order_must_be_given():
    three = np.array([*P, np.roll(np.eye(3), 2, 1)]).transpose(1, 2, 0)
    with pytest.raises(ValueError, match="action_last=True"):
        from_arrays(three, R[:, 0], max_steps=9)
    env = from_arrays(three, R[:, 0], max_steps=9, action_last=True)
    assert vd.optimal_values(env, 0.5) == pytest.approx([1, 1, 2])
    with pytest.raises(ValueError, match="swap the two axes"):
        from_arrays([[[0.5, 1], [0.5, 0]]], 0, max_steps=9)


def test_an_array_of_rewards_beside_cells_has_an_order_of_its_own():
    env = from_arrays(cell(P), FULL.transpose(1, 2, 0), max_steps=9)
    assert vd.optimal_values(env, 0.5) == pytest.approx(RING)
    with pytest.raises(ValueError, match=r"rewards has 2 states .* action_last=True"):
        from_arrays(cell([np.eye(2)] * 2), np.zeros((2, 2, 2)), max_steps=9)


def test_other_arrays_in_a_file_are_passed_over_unless_they_may_be_ours(tmp_path):
    np.savez(tmp_path / "a.npz", P=P, r=R, notes=np.array([{}]), gamma=0.9)
    assert vd.optimal_values(from_npz(tmp_path / "a.npz", max_steps=9), 0.5) == pytest.approx(RING)
    for name in "end_state", "terminal":
        np.savez(tmp_path / "a.npz", P=P, R=R, **{name: [1]})
        with pytest.raises(ValueError, match="did you mean 'end_states'"):
            from_npz(tmp_path / "a.npz", max_steps=9)


def test_states_in_a_mat_file_are_not_guessed_to_count_from_0_or_1(tmp_path):
    ends = np.array([False, True, False])
    matlab.savemat(tmp_path / "a.mat", {"P": P, "R": R, "start": 1, "end_states": ends})
    with pytest.raises(ValueError, match="MATLAB counts from 1"):
        from_npz(tmp_path / "a.mat", max_steps=9)
    assert vd.optimal_return(from_npz(tmp_path / "a.mat", max_steps=9, start=0)) == 0
    (tmp_path / "a.mat").write_text("MATLAB 7.3")
    with pytest.raises(ValueError, match=r"no usable \.mat file"):
        from_npz(tmp_path / "a.mat", max_steps=9)


def test_the_textbooks_4_by_3_world():
    """Russell and Norvig's, whose end states hold +1 and -1."""
    cells = [(x, y) for y in range(3) for x in range(4) if (x, y) != (1, 1)]
    moves, transitions = [(0, 1), (1, 0), (0, -1), (-1, 0)], np.zeros((4, 11, 11))
    for state, (x, y) in enumerate(cells):
        for action, (turn, chance) in (
            (a, t) for a in range(4) for t in [(0, 0.8), (1, 0.1), (3, 0.1)]
        ):
            right, up = moves[(action + turn) % 4]
            aim = x + right, y + up
            transitions[action, state, cells.index(aim) if aim in cells else state] += chance
    rewards, ends = np.full(11, -0.04), [cells.index((3, 2)), cells.index((3, 1))]
    options = {"max_steps": 200, "end_states": ends}
    assert vd.optimal_return(from_arrays(transitions, rewards, **options)) < 0  # Nothing to ask.
    rewards[ends] = 1, -1
    by_successor = np.broadcast_to(rewards, transitions.shape)
    assert vd.optimal_return(from_arrays(transitions, by_successor, **options)) > 0.7
    with pytest.raises(ValueError, match="pay_end_states=True"):
        from_arrays(transitions, rewards, **options)
    paid = from_arrays(transitions, rewards, **options, pay_end_states=True)
    assert vd.optimal_values(paid, 1)[[0, *ends]] == pytest.approx([0.7053, 1, -1], abs=5e-5)
    dropped = from_arrays(transitions, rewards, **options, pay_end_states=False)
    assert vd.optimal_values(dropped, 1)[0] < 0


def test_a_task_with_other_probabilities_also_draws_by_them():
    coin = from_arrays([[[0.5, 0.5]] * 2], [[[0, 1]] * 2], max_steps=1)
    bent = coin.replace(probability=np.broadcast_to([0.1, 0.9], coin.probability.shape))
    assert_mean_is(vd.train(KEY, bent, vd.Sarsa(), vd.Greedy(), episodes=2000).returns, 0.9)


def test_a_tasks_number_is_never_given_a_derivative_of_0():
    def value(make):
        return lambda x: vd.expected_return(make(x), np.full((2, 4), 0.25))

    for make in (
        lambda x: vd.envs.gridworld("SG", slip=x),
        lambda x: vd.envs.gridworld("SG", goal_reward=x),
        lambda x: vd.envs.testbed(mean=x),
        lambda x: from_arrays(P, R * x, max_steps=3),
        lambda x: vd.optimal_values(vd.envs.gridworld("SG"), x),
    ):
        with pytest.raises(TypeError, match="must be a plain number"):
            jax.grad(value(make))(0.1)


# Trying pays -1 and succeeds half the time, so at home V = -2 + 10.5. Resting leads nowhere.
CSV = """\
state,action,next_state,probability,reward,done
home,try,home,0.5,-1,false
home,try,near,0.5,-1,false
home,rest,home,1,-0.25,false
near,try,goal,1,10.5,true
"""


def table(tmp_path, text, **options):
    (tmp_path / "task.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return from_table(tmp_path / "task.csv", max_steps=9, **options)


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n").upper(),
        CSV.replace("\n", "\r").replace(",", "\t"),
        "sep=;\n" + CSV.replace(",", ";").replace(".", ","),
        "My task, second draft,,,,\n,,,,,\n" + CSV.replace("\nnear", "\n,,,,,\n\nnear") + ",,,,,\n",
        CSV.replace(",", " , ").replace("\n", ",,\n"),
        CSV.replace(",", "  "),
        CSV.replace("0.5,-1", '"0,5",−1').replace("10.5", "21/2").replace("-0.25", "-25%"),
        CSV.replace("state,action,next_state,probability", "From,A,Next State,P"),
        CSV.replace("false", "").replace("true", "x"),
        CSV.replace("home", "1").replace("near", "2.0").replace("goal", "3"),
        pd.read_csv(io.StringIO(CSV)).assign(note='a "b", c').to_csv(),
    ],
)
def test_a_table_as_spreadsheets_save_it(tmp_path, text):
    env = table(tmp_path, text)
    assert vd.optimal_values(env, 1) == pytest.approx([8.5, 10.5, 0])
    assert env.start_states.tolist() == [0] and env.valid_actions.sum(1).tolist() == [2, 1, 2]


def test_thousands_are_read_where_they_can_be_nothing_else(tmp_path):
    def paid(cell, separator=";"):
        text = f'state;action;to;reward\n0;0;0;"{cell}"'.replace(";", separator)
        return table(tmp_path, text).reward.item()

    assert [paid(x) for x in ("1,200.5", "1.200,5", "1 200,5")] == [1200.5] * 3
    assert (paid("1.000.000"), paid("0,125"), paid("1.125", ",")) == (10**6, 0.125, 1.125)
    with pytest.raises(ValueError, match="may be in thousands"):
        paid("1.125")


def test_labels_that_only_look_like_numbers_and_a_first_state_that_is_an_end(tmp_path):
    assert vd.optimal_return(table(tmp_path, "s,a,to,r,done\n1,a,01,1,no\n01,b,11,1,yes")) == 2
    assert vd.optimal_return(table(tmp_path, "s,a,to,r,done\n1,a,2,1,no\n2,a,0,5,yes")) == 6
    for heading, cell in ("stop", "yes"), ("episode_over", "1"):
        with pytest.raises(ValueError, match=f"unknown column '{heading}'"):
            table(tmp_path, f"s,a,to,r,{heading}\n0,a,0,1,{cell}")


def test_a_frame_and_states_by_their_names():
    frame = pd.read_csv(io.StringIO(CSV)).drop(columns="done").set_index(["state", "action"])
    options = {"max_steps": 1, "end_states": "goal"}
    assert vd.optimal_return(from_table(frame, **options, start="near")) == 10.5
    mixed = from_table(frame, **options, start={"near": 0.5, "home": 0.5})
    assert vd.optimal_return(mixed) == (10.5 - 0.25) / 2
    with pytest.raises(ValueError, match="no state 0: the table has 'home', 'near', 'goal'"):
        from_table(frame, **options, start=0)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("reward", "cost", "no column reward"),
        ("done", "finished", "unknown column 'finished': name it terminated"),
        ("probability", "probabilty", "name it probability"),
        ("done", "r", "all stand for reward"),
        ("true", "false", r"'goal' can be entered.*end_states=\['goal'\]"),
        ("true", "maybe", "line 5: done is 'maybe', not true or false"),
        ("10.5", "", "line 5: reward is '', not a number"),
        ("10.5", '"1,050"', "may be in thousands"),
        ("10.5", "10,5", "line 5 has more cells"),
        ("near,0.5", "near,0.4", "state 'home', action 'try': the probabilities sum to 0.9"),
        ("near,try", "near,Try", "differ only in letter case"),
        ("home,rest", ",rest", "line 4: state is '', but every row must give it"),
        (CSV, "", "no column state"),
    ],
)
def test_a_table_that_cannot_be_read_names_the_cause(tmp_path, old, new, message):
    with pytest.raises(ValueError, match=f"task.csv: .*{message}"):
        table(tmp_path, CSV.replace(old, new))
