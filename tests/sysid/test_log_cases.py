"""Logs that were once misread, or refused for the wrong reason."""

import resource
import shutil
from pathlib import Path

import numpy as np
import pytest
from small import EXAMPLES

from deploy.recording.reader import read_recording
from firmware_bridge.errors import InputError
from hil.data.logs.convert import import_logs, write_proposed_map
from hil.data.logs.formats.opening import read_tables
from hil.data.logs.table import ReadOptions
from sim_train.importers.robot.import_robot import import_robot
from sim_train.robots.load import load_robot

CASES = Path(__file__).parents[1] / "cases/logs"
MAP, CLEAN = (CASES / "map.toml").read_text(), (CASES / "clean.csv").read_text()
VALUES = np.loadtxt(CASES / "clean.csv", delimiter=",", skiprows=1)
NAMES = CLEAN.partition("\n")[0]


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    return import_robot(
        CASES.parent / "policies/arm.xml", tmp_path_factory.mktemp("arm") / "robot.toml"
    ).robot


@pytest.fixture
def episodes(arm, tmp_path):
    """Imports a case, or a log's text."""

    def run(log, log_map=MAP, robot=arm):
        (tmp_path / "log.csv").write_text(log if "\n" in log else (CASES / log).read_text())
        (tmp_path / "map.toml").write_text(log_map)
        (done,) = import_logs([tmp_path / "log.csv"], robot, tmp_path / "map.toml", tmp_path, overwrite=True)
        recording = read_recording(done.recording)
        assert recording.complete
        return recording.episodes

    return run


def with_times(times):
    rows = (",".join(map(str, [time, *row[1:]])) for time, row in zip(times, VALUES, strict=True))
    return "\n".join([NAMES, *rows])


def assert_clean(episode, rows=slice(None)):
    np.testing.assert_allclose(episode.sensors["joint_pos"], VALUES[rows, 1:4], atol=1e-6)
    np.testing.assert_allclose(episode.command, VALUES[rows, 4:][:-1], atol=1e-6)
    np.testing.assert_allclose(np.diff(episode.device_time), 0.02, atol=1e-9)


@pytest.mark.parametrize(
    ("log", "unit"),
    [
        ("clock-from-year-1.csv", "us"),
        ("iso-time.csv", "s"),
        ("sparse-topics.csv", "s"),
        ("text-columns.csv", "s"),
        (with_times(63_900_000_000_000_000_001 + 20_000_000 * row for row in range(150)), "ns"),
        (with_times(f"2026-03-04 12:00:{time:06.3f}+02:00" for time in VALUES[:, 0]), "ms"),
        (with_times(f"12:00:{time:06.3f}" for time in VALUES[:, 0]), "s"),
        (with_times(f"04-Mar-2026 12:00:{time:06.3f}" for time in VALUES[:, 0]), "s"),
        (with_times(f'"March 4, 2026 1:00:{time:06.3f} PM"' for time in VALUES[:, 0]), "s"),
    ],
    ids=range(9),
)
def test_it_reads_as_the_clean_log(episodes, log, unit):
    (episode,) = episodes(log, f'time_unit = "{unit}"\n{MAP}')
    assert_clean(episode)
    assert episode.device_time[0] == 0


def test_commands_are_not_invented_where_their_topic_has_stopped(episodes):
    lines = (CASES / "sparse-topics.csv").read_text().splitlines()
    (episode,) = episodes("\n".join(lines[:201] + lines[201::2]))
    assert len(episode.device_time) == 102


def test_thousands_are_not_decimals(episodes):
    robot = load_robot(EXAMPLES / "pendubot/robot.toml")
    (episode,) = episodes("thousands.csv", (CASES / "thousands-map.toml").read_text(), robot)
    np.testing.assert_allclose(episode.command[0], [2.524, 0.337], atol=1e-6)


@pytest.mark.parametrize(
    ("other", "cells", "values"),
    [
        ("0,02", ["2.524", "337"], [2524, 337]),
        ("0,02", ["2,524", "337"], [2.524, 337]),
        ("0.02", ["2.524", "337"], [2.524, 337]),
        ("0.02", ["2,524", "0,337"], [2.524, 0.337]),
        ("2", ["2,524", "1,000,337"], [2524, 1000337]),
        ("2", ["2.524", "1.337,5"], [2524, 1337.5]),
        ("2", ["2 524,5", "1'337.5"], [2524.5, 1337.5]),
        ("2", ["2,524", "337"], None),
        ("0.02", ["2,524", "1,337"], None),
        ("0.02", ["2,524", "0.337"], None),
    ],
)
def test_a_separator_is_read_as_the_file_shows_or_is_named(tmp_path, other, cells, values):
    (tmp_path / "log.csv").write_text("a;b\n" + "".join(f"{other};{cell}\n" for cell in cells))
    if values:
        assert read_tables(tmp_path / "log.csv")[0].column("b").tolist() == values
    else:
        with pytest.raises(InputError, match=r"'2,524' at line 2.*comma.*thousands separator.*decimal ="):
            read_tables(tmp_path / "log.csv")[0].column("b")
        for mark, value in {".": 2524, ",": 2.524}.items():
            assert read_tables(tmp_path / "log.csv", ReadOptions(decimal=mark))[0].column("b")[0] == value


@pytest.mark.parametrize("restarts", [True, False])
def test_an_episode_column_splits_the_log(episodes, restarts):
    rows = (f"{row // 75},{line}" for row, line in enumerate(CLEAN.splitlines()[1:]))
    first, second = episodes("two-episodes.csv" if restarts else "\n".join([f"episode,{NAMES}", *rows]))
    assert_clean(first, slice(75))
    assert_clean(second, slice(75, None))


def test_cells_that_hold_lists_become_columns():
    (table,) = read_tables(CASES / "list-cells.csv")
    assert table.names[1:4] == ["q[0]", "q[1]", "q[2]"] and table.column("q[1]")[0] == 0.2009


def test_a_log_with_no_time_needs_a_rate(episodes, arm, tmp_path):
    proposed = write_proposed_map(CASES / "no-time.csv", arm, tmp_path / "proposed")[1]
    for log_map in (proposed, MAP):
        with pytest.raises(InputError, match="rate = 50"):
            episodes("no-time.csv", log_map)
    (episode,) = episodes("no-time.csv", proposed.replace('rate = "?"', "rate = 25"))
    np.testing.assert_allclose(np.diff(episode.device_time), 0.04)


@pytest.mark.parametrize(
    "name", ["iso-time", "sparse-topics", "two-episodes", "list-cells", "clock-from-year-1"]
)
def test_the_proposed_map_imports_it(episodes, arm, tmp_path, name):
    proposed = write_proposed_map(CASES / f"{name}.csv", arm, tmp_path / "proposed")[1]
    np.testing.assert_allclose(np.diff(episodes(f"{name}.csv", proposed)[0].device_time), 0.02)


def test_parts_of_one_log_are_joined_on_time(arm, tmp_path):
    files = [CASES / "split-command.csv", CASES / "split-state.csv"]
    commands, states = (np.loadtxt(file, delimiter=",", skiprows=1)[:, 1:] for file in files)
    for map_file in (CASES / "map.toml", write_proposed_map(files, arm, tmp_path)[0]):
        (done,) = import_logs(files, arm, map_file, tmp_path, overwrite=True)
        (episode,) = read_recording(done.recording).episodes
        np.testing.assert_allclose(episode.sensors["joint_pos"], states, atol=1e-6)
        np.testing.assert_allclose(episode.command, commands[:-1], atol=1e-6)


def test_the_parts_of_several_runs_are_told_apart_by_their_folders(arm, tmp_path):
    for copy in ("one/state", "one/command", "two/state", "two/command", "one/more/state"):
        (tmp_path / copy).parent.mkdir(exist_ok=True)
        shutil.copy(CASES / f"split-{Path(copy).name}.csv", tmp_path / f"{copy}.csv")
    done = import_logs([tmp_path / "one", tmp_path / "two"], arm, CASES / "map.toml", tmp_path / "out")
    assert [(log.recording.name, log.rows) for log in done] == [("one.mcap", 150), ("two.mcap", 150)]
    (tmp_path / "one/more/state.csv").rename(tmp_path / "one/state-2.csv")
    with pytest.raises(InputError, match="not clear which files belong together"):
        import_logs(tmp_path / "one", arm, CASES / "map.toml", tmp_path / "again")


def test_parts_on_different_clocks_are_refused(arm, tmp_path):
    late = np.loadtxt(CASES / "split-command.csv", delimiter=",", skiprows=1) + np.array([100, 0, 0, 0])
    np.savetxt(tmp_path / "late.csv", late, header="stamp a_target b_target c_target")
    with pytest.raises(InputError, match=r"'a_target' has values from 100 to 102.98 s.*one clock"):
        import_logs([CASES / "split-state.csv", tmp_path / "late.csv"], arm, CASES / "map.toml", tmp_path)


@pytest.mark.slow
def test_a_robot_that_never_moved_is_inconclusive(cli, episodes, arm, tmp_path):
    episodes("still.csv")
    result = cli("hil", "compare", arm.files[0], tmp_path / "log.mcap", "--out", tmp_path / "gate", "--json")
    assert result.json["verdict"] == "inconclusive"


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (with_times([*VALUES[:-1, 0], 1e15]), r"time leaps by 1e\+15 s at line 151"),
        (with_times(f"04/03/2026 12:00:{time:06.3f}" for time in VALUES[:, 0]), r"'04/03/2026 12:.*ISO 8601"),
        (
            CLEAN.replace("\n", ",7\n").replace("c_target,7", "c_target"),
            "more or fewer cells than the header",
        ),
    ],
    ids=range(3),
)
def test_the_true_reason_is_given(episodes, log, message):
    with pytest.raises(InputError, match=message):
        episodes(log)


def test_an_edited_map_is_not_replaced(arm, tmp_path):
    path, _ = write_proposed_map(CASES / "clean.csv", arm, tmp_path)
    write_proposed_map(CASES / "clean.csv", arm, tmp_path, overwrite=True)
    edited = path.read_text().replace('"rad"', '"deg"')
    path.write_text(edited)
    with pytest.raises(InputError, match="edited"):
        write_proposed_map(CASES / "clean.csv", arm, tmp_path, overwrite=True)
    assert path.read_text() == edited


def test_the_old_recording_stays_if_the_new_one_cannot_be_written(episodes, tmp_path):
    episodes("clean.csv")
    before, limits = (tmp_path / "log.mcap").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(InputError, match="stopped early"):
            episodes("still.csv")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (tmp_path / "log.mcap").read_bytes() == before
