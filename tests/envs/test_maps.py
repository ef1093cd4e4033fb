"""Maps as people draw and save them."""

import numpy as np
import pandas as pd
import pytest

import jaxvdbe as vd
from jaxvdbe.envs import gridworld

MAZE = ("SFF", "##F", "FFG")
DIGITS = {0: ".", 1: "#", 2: "S", 3: "G"}


@pytest.mark.parametrize(
    ("drawing", "legend"),
    [
        (["S..", "##.", "..G"], None),
        (["S..\n", "##.\r\n", "..G"], None),
        ([list("SFF"), list("WWF"), list("FFG")], None),
        (np.asarray(MAZE, dtype="c"), None),
        (np.array([[2.0, 0, 0], [1, 1, 0], [0, 0, 3]]), DIGITS),
        ("S..\nXX.\n..G", {"X": "#"}),
        ("s..\rxx.\r..g\r", {"X": "w"}),
        ("a--\nww-\n--g", {"a": "S", "-": "."}),
        ("2,0,0\n1,1,0\n0,0,3", DIGITS),
        ("\ufeff2; 0; 0;\r\n1; 1; 0;\r\n;;;\r\n0; 0; 3;\r\n\r\n", DIGITS),
        ('"S"\t"."\t"."\n"#"\t"#"\t"."\n"."\t"."\t"G"', None),
        ('"S..",\n"##.",\n"..G",', None),
        ("S,,\n#,#,\n,,G", None),
        (pd.DataFrame([["S", None, None], ["#", "#", None], [None, None, "G"]]), None),
        ("|S|.|.|\n|#|#|.|\n|.|.|G|", {"|": ""}),
        (" 5  0  0\n-1 -1  0\n 0  0 10", {5: "S", 0: ".", -1: "#", 10: "G"}),
        ("\n    S . .\n    # # .\n\n    . . G  \n    ", None),
        ("S..\n    ##.\n    ..G\n", None),
        ("\tS..\n\t##.\n\t..G", None),
        ("S  \n## \n  G", None),
        ("S\n##\n  G\n", None),
        ("\n    S\n    ##\n      G\n    ", None),
        ("P  \n%% \n  .", {"%": "#", " ": ".", "P": "S", ".": "G"}),
    ],
)
def test_one_maze_in_many_notations(drawing, legend):
    env = gridworld(drawing, legend=legend, step_reward=-1, goal_reward=-1)
    assert env.layout.rows == MAZE and vd.optimal_return(env) == -4


@pytest.mark.parametrize(
    ("rows", "shape", "steps"),
    [
        (["S     ", "      ", "     G"], (3, 6), 7),
        (["S", "", "     G"], (3, 6), 7),
        (["S  # ", "  ## ", "#   G"], (3, 5), 6),
        (["######", "#S   #", "# # G#", "######"], (4, 6), 4),
        (["  ######  ", "  #S   #  ", "", "  # # G#  ", "  ######  "], (4, 6), 4),
        (["S  ", "   ", "G  "], (3, 3), 2),
        (["S G"], (1, 2), 1),
        (["S,,#", "#,,G"], (2, 3), 3),
    ],
)
def test_spaces_are_cells_unless_the_letters_stand_in_columns(rows, shape, steps):
    env = gridworld("\n".join(rows), step_reward=-1, goal_reward=-1)
    assert (env.layout.shape, vd.optimal_return(env)) == (shape, -steps)


@pytest.mark.parametrize(
    ("drawing", "legend", "message"),
    [
        ("S..\nXX.\n..G", None, r'line 2, column 1.*legend=\{"X": "#"\}'),
        ("3,3\nS..\n##.\n..G", None, "line 1 is a header"),
        ("My maze\n\nS..\n##.\n..G", None, "line 1 is a header or a title"),
        ("3,3\n2,0,0\n1,1,0\n0,0,3", DIGITS, "line 1.* header"),
        ("3 3\n2 0 0\n1 1 0\n0 0 3", DIGITS, "line 1.* header"),
        ("S . .\n# #\n. . G", None, "line 2, column 3: this row has 2 cells"),
        ("S,.,.\n#,#\n.,.,G", None, "line 2, column 3: this row has 2 cells"),
        ("S . .\n#  # .\n. . G", None, "spaces may be cells"),
        ("S    G", None, "spaces may be free cells"),
        ("S.#.\n..#G", None, "no goal can be reached: walls"),
        ("S..\n#.F", None, "the map has no G"),
        ("SCC\nWCG", None, "cliffs"),
        ("S.G", {".": "X"}, "legend maps '.' to 'X'"),
        ("maze.txt", None, "not its path"),
        ([], None, "no start"),
        (7, None, "text or a list of rows"),
    ],
)
def test_a_map_that_cannot_be_read_names_the_cause(drawing, legend, message):
    with pytest.raises(ValueError, match=message):
        gridworld(drawing, legend=legend)


def test_the_ways_out_of_those_refusals():
    assert gridworld("S    G", legend={" ": "."}).states == 6
    assert vd.optimal_return(gridworld("S..\n#.F", legend={"F": "G"})) == 1
    assert vd.optimal_return(gridworld("S..", needs_goal=False)) == 0
