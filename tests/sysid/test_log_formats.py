"""Each format of log, as its usual writer makes it, and the files that are refused."""

import gzip
import io
import json
import math
import pickle
import sys
import tracemalloc
import zipfile
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from small import EXAMPLES, SAMPLES

from deploy.recording.reader import read_recording
from firmware_bridge.errors import InputError
from hil.data.logs import table as table_module
from hil.data.logs.convert import import_logs, write_proposed_map
from hil.data.logs.formats import grid
from hil.data.logs.formats.opening import read_tables
from hil.data.logs.table import ReadOptions
from sim_train.robots.load import load_robot

SO101 = load_robot(EXAMPLES / "so101/robot.toml")
JOINTS = list(SO101.spec.joints)
TIME = np.arange(60) / 30
TARGET = 0.6 + 0.5 * np.sin(2 * TIME[:, None] + np.arange(6))
POSITION = 0.6 + 0.5 * np.sin(2 * TIME[:, None] + np.arange(6) - 0.1)
DATES = [datetime(2026, 3, 4, 12) + timedelta(seconds=time) for time in TIME]
LISTS = {"time": TIME.tolist(), "q": POSITION.tolist(), "q_des": TARGET.tolist()}
ROWS = [dict(zip(LISTS, row, strict=True)) for row in zip(*LISTS.values(), strict=True)]
HEADER = ["time", *(f"{joint}_{role}" for role in ("pos", "cmd") for joint in JOINTS)]


def imported(log, out, **hints):
    """The episodes that the proposed map gives, with no editing."""
    map_file, _ = write_proposed_map(log, SO101, out, **hints)
    (done,) = import_logs(log, SO101, map_file, out)
    return read_recording(done.recording).episodes


def assert_true_motion(episode, tolerance=1e-6):
    np.testing.assert_allclose(episode.sensors["joint_pos"], POSITION, atol=tolerance)
    np.testing.assert_allclose(episode.command, TARGET[:-1], atol=tolerance)
    np.testing.assert_allclose(np.diff(episode.device_time), 1 / 30, atol=1e-3)


def write_workbook(path, sheets=("log",), times=TIME):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm:ss.000"}) as workbook:
        workbook.add_worksheet("notes").write_row(0, 0, ["Recorded at", 20, "deg C"])
        for name in sheets:
            sheet = workbook.add_worksheet(name)
            sheet.write(1, 1, "Run 3")
            sheet.write_row(3, 1, HEADER)
            for row, time in enumerate(times):
                sheet.write_row(4 + row, 1, [time, *POSITION[row], *TARGET[row]])


def as_json(document):
    return lambda path: path.write_text(json.dumps(document))


def as_parquet(columns):
    return lambda path: pq.write_table(pa.table(columns), path, row_group_size=25)


WRITERS = {
    "rows.json": as_json(ROWS),
    "entries.json": as_json({"mass": 0.5, "gains": [1, 2], "entries": ROWS}),
    "slashes.json": as_json(LISTS | {"time": [f"{date:%Y/%m/%d %H:%M:%S.%f}" for date in DATES]}),
    "columns.json": as_json({"run": {"name": "a", **LISTS}}),
    "pandas.json": as_json({name: dict(enumerate(column)) for name, column in LISTS.items()}),
    "split.json": as_json({"columns": list(LISTS), "index": [], "data": [[*row.values()] for row in ROWS]}),
    "named.jsonl": lambda path: path.write_text(
        "".join(
            json.dumps(
                {
                    "stamp": date.isoformat(),
                    "state": {"name": JOINTS[::-1], "position": row["q"][::-1]},
                    "goal": dict(zip(JOINTS, row["q_des"], strict=True)),
                }
            )
            + "\n"
            for date, row in zip(DATES, ROWS, strict=True)
        )
    ),
    "lists [1].parquet": as_parquet(LISTS | {"image": [{"bytes": b"1", "path": ""}] * 60}),
    "dates.parquet": as_parquet(
        {
            "t": pa.array(DATES, pa.timestamp("ns", "Asia/Tokyo")),
            "arm": [row | {"time": None} for row in ROWS],
        }
    ),
    "epoch.parquet": as_parquet(LISTS | {"time": [1_772_625_600 * 10**9 + round(t * 1e9) for t in TIME]}),
    "numbers.xlsx": write_workbook,
    "dates.xlsx": lambda path: write_workbook(path, times=DATES),
    "dates.npz": lambda path: np.savez(path, time=np.array(DATES, "M8[us]"), qpos=POSITION, action=TARGET),
}


@pytest.mark.parametrize("name", WRITERS)
def test_the_proposed_map_reads_it(tmp_path, name):
    WRITERS[name](tmp_path / name)
    (episode,) = imported(tmp_path / name, tmp_path / "out")
    assert_true_motion(episode)


def test_a_sheet_is_never_chosen_in_silence(tmp_path):
    write_workbook(tmp_path / "log.xlsx", ["first", "second"])
    map_file, text = write_proposed_map(tmp_path / "log.xlsx", SO101, tmp_path)
    map_file.write_text(text.replace('sheet = "first"', ""))
    with pytest.raises(InputError, match="several sheets: first, second"):
        import_logs(tmp_path / "log.xlsx", SO101, map_file, tmp_path)
    (table,) = read_tables(tmp_path / "log.xlsx", ReadOptions(sheet="second"))
    assert table.line_numbers[0] == 5


def test_the_map_settles_the_encoding_and_the_delimiter(tmp_path):
    (tmp_path / "log.csv").write_bytes("时间~角度\n0~1\n2~3\n".encode("gbk"))
    with pytest.raises(InputError, match="delimiter ="):
        read_tables(tmp_path / "log.csv")
    (table,) = read_tables(tmp_path / "log.csv", ReadOptions(encoding="gbk", delimiter="~"))
    assert table.column("角度").tolist() == [1, 3]


@pytest.mark.parametrize(
    "above",
    [
        "Run,of,the\n,,\n",
        "sep=,\n",
        "A title, with, more, cells, than, the, table\n",
        "rate,50\n",
        "# a\n# b\n#",
    ],
)
def test_the_header_is_found_under_other_lines(tmp_path, above):
    (tmp_path / "log.csv").write_text(above + "time,q,u\ns,rad,Nm\n" + "0.5,1.5,2\n" * 20)
    wanted = ["q", "u"] if above.startswith("Run") else []
    (table,) = read_tables(tmp_path / "log.csv", ReadOptions(wanted=wanted))
    assert table.names == ["time", "q", "u"] and table.column("q").tolist() == [1.5] * 20


def test_numbers_as_a_spreadsheet_formats_them_keep_their_signs(tmp_path):
    cells = ["(0.25)", "0.25-", "\uff0d\uff10\uff0e\uff12\uff15", "0.5"]  # the third in full-width digits
    (tmp_path / "log.csv").write_text("time,q\n" + "".join(f"1,{cell}\n" for cell in cells), "utf-8")
    (table,) = read_tables(tmp_path / "log.csv")
    assert table.column("q").tolist() == [-0.25, -0.25, -0.25, 0.5]


def test_a_json_document_with_the_name_of_json_lines_is_told_so(tmp_path):
    (tmp_path / "log.jsonl").write_text(json.dumps(ROWS, indent=1))
    with pytest.raises(InputError, match=r"name it \.json\."):
        read_tables(tmp_path / "log.jsonl")


SWEEPS = np.array([2548, 2303, 2205, 2287, 3835, 1484])  # counts
COUNT = math.tau / 4096  # rad
GRIPPER_CLOSED = SO101.spec.joints["gripper"].range[0]


def as_lerobot_logs(angles, degrees, whole_counts):
    """What lerobot's MotorsBus gives for these angles, with each sweep starting at count 0."""
    counts = angles / COUNT + SWEEPS / 2
    counts[:, 5] = (angles[:, 5] - GRIPPER_CLOSED) / COUNT
    counts = counts.round() if whole_counts else counts
    logged = (counts - SWEEPS / 2) * 360 / 4095 if degrees else counts / SWEEPS * 200 - 100
    logged[:, 5] = counts[:, 5] / SWEEPS[5] * 100
    return pa.array(logged.tolist(), pa.list_(pa.float32(), 6))


def write_dataset(folder, version, degrees=False, whole_counts=True):
    names = [f"{joint}.pos" for joint in JOINTS]
    feature = {"dtype": "float32", "shape": [6], "names": names if version == 3 else {"motors": names}}
    info = {"robot_type": "so101_follower", "features": {"action": feature, "observation.state": feature}}
    (folder / "data/chunk-000").mkdir(parents=True)
    (folder / "meta").mkdir()
    (folder / "meta/info.json").write_text(json.dumps(info))
    columns = {
        "action": as_lerobot_logs(TARGET, degrees, whole_counts=False),
        "observation.state": as_lerobot_logs(POSITION, degrees, whole_counts),
        "timestamp": TIME.astype(np.float32),
    }
    episodes = [pa.table(columns | {"episode_index": [index] * len(TIME)}) for index in range(2)]
    if version == 3:
        pq.write_table(pa.concat_tables(episodes), folder / "data/chunk-000/file-000.parquet")
    else:
        for index, episode in enumerate(episodes):
            pq.write_table(episode, folder / f"data/chunk-000/episode_{index:06d}.parquet")


def write_calibration(path, sweeps):
    entry = {"id": 1, "drive_mode": 0, "homing_offset": 0, "range_min": 0}
    entries = {name: entry | {"range_max": int(sweep)} for name, sweep in zip(JOINTS, sweeps, strict=True)}
    path.write_text(json.dumps(entries))
    return path


@pytest.mark.parametrize(("version", "degrees"), [(2, False), (3, False), (3, True)])
def test_a_lerobot_dataset_shows_its_own_units(tmp_path, version, degrees):
    write_dataset(tmp_path / "pick.v1", version, degrees)
    episodes = imported(tmp_path / "pick.v1", tmp_path / "out")
    assert len(episodes) == 2 and (tmp_path / "out/pick.v1.mcap").exists()
    assert_true_motion(episodes[1], COUNT)


def test_a_calibration_must_be_the_datasets_own(tmp_path):
    write_dataset(tmp_path / "pick", 3)
    other = write_calibration(tmp_path / "leader.json", SWEEPS - 200)
    with pytest.raises(InputError, match=r"sweeps shoulder_pan over 3.6 rad.* 3.91 rad"):
        imported(tmp_path / "pick", tmp_path / "out", calibration=other)
    own = write_calibration(tmp_path / "follower.json", SWEEPS)
    assert_true_motion(imported(tmp_path / "pick", tmp_path / "out", calibration=own)[0], COUNT)


def test_a_unit_that_a_dataset_does_not_show_is_asked_for(tmp_path):
    write_dataset(tmp_path / "pick", 3, whole_counts=False)
    with pytest.raises(InputError, match="does not show the unit of shoulder_pan"):
        imported(tmp_path / "pick", tmp_path / "out")


def zipped(*names):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name in names:
            archive.writestr(name, "1")
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("log.h5", b"\x89HDF\r\n\x1a\n", "an HDF5 file"),
        ("log.csv", b"MATLAB 5.0 MAT-file", "a MATLAB file"),
        ("log.pkl", pickle.dumps([1.0]), "a Python pickle"),
        ("log.csv.gz", gzip.compress(b"a,b\n1,2\n", mtime=0), "a compressed file"),
        ("log.pt", zipped("log/data.pkl"), "a PyTorch file"),
        ("log.zip", zipped("log.csv"), "a ZIP archive"),
        ("log.parquet", b"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
        ("log.bin", bytes(range(256)), "a binary file"),
        ("log.mcap", next(SAMPLES.glob("*.mcap")).read_bytes(), "a Driftgate recording already"),
        ("log.csv", b"", "is empty"),
        ("log.parquet", b"PAR1" + bytes(99), "cannot be read as Parquet"),
        ("log.xlsx", zipped("xl/workbook.xml"), "cannot be read as a workbook"),
        ("log.npz", zipped("q.npy"), "is damaged"),
        ("log.bag", b"#ROSBAG V2.0\n" + bytes(99), "rosbag reindex"),
        ("log.db3", b"SQLite format 3\0" + bytes(99), "cannot be read as a bag"),
        ("log.json", b'{"t": 1}\n{"t": 2}\n', "name it .jsonl"),
        ("log.json", b'{"mass": 1}', "holds no table"),
        ("log.json", b"[" * 100_000, "nests deeper"),
        ("log.jsonl", b'{"a":' * 50 + b"1" + b"}" * 50, "nests deeper"),
        ("log.csv", b"t,q\n" + b"0,0\n" * 2_100_000, "limit of 1,000,000 rows"),
        ("log.csv", (",".join(f"q{n}" for n in range(2001)) + "\n0" + ",0" * 2000).encode(), "2,000 columns"),
    ],
    ids=range(21),
)
def test_a_refusal_names_what_the_file_is(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_tables(tmp_path / name)


@pytest.mark.parametrize("name", ["rows.json", "epoch.parquet", "numbers.xlsx", "dates.npz"])
def test_every_format_has_the_limit_of_rows(tmp_path, monkeypatch, name):
    monkeypatch.setattr(table_module, "MAX_ROWS", 59)
    WRITERS[name](tmp_path / name)
    with pytest.raises(InputError, match="limit of 59 rows"):
        read_tables(tmp_path / name)[0].column("time")


def test_a_missing_extra_gives_its_install_line(tmp_path, monkeypatch):
    WRITERS["epoch.parquet"](tmp_path / "log.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match=r"pip install '.\[logs\]'"):
        read_tables(tmp_path / "log.parquet")


def test_memory_does_not_grow_with_the_columns_that_are_not_used(tmp_path, monkeypatch):
    monkeypatch.setattr(grid, "_CHUNK_CELLS", 5000)

    def peak(rows):
        (tmp_path / "log.csv").write_text(
            ",".join(f"q{n}" for n in range(50)) + ("\n1" + ",1.25" * 49) * rows
        )
        (table,) = read_tables(Path(tmp_path, "log.csv"))
        tracemalloc.start()
        try:
            assert table.column("q7").sum() == 1.25 * rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1600) - peak(800) < 800 * 100  # bytes, where a row of the file has 247


@pytest.mark.parametrize(
    ("example", "original", "rows"),
    [
        ("so101", "sage-so101/original/wave_motion", 1700),
        ("xl330", "bam-xl330-pendulum/original/kp400_sin_sin.json", 1125),
    ],
)
def test_a_public_log_imports_as_it_was_published(public_data, tmp_path, example, original, rows):
    robot = load_robot(EXAMPLES / example / "robot.toml")
    map_file, _ = write_proposed_map(public_data / original, robot, tmp_path)
    (done,) = import_logs(public_data / original, robot, map_file, tmp_path)
    (episode,) = read_recording(done.recording).episodes
    assert done.rows == rows
    if example == "so101":  # its gripper is held half open, and is logged as 0.5
        np.testing.assert_allclose(
            episode.command[:, -1], np.mean(robot.spec.joints["gripper"].range), atol=0.01
        )
    else:
        converted = np.load(public_data / "bam-xl330-pendulum/kp400_sin_sin.npz")
        np.testing.assert_allclose(episode.command[:, 0], converted["goal_position"][:-1], atol=1e-6)
