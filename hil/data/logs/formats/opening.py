"""Telling a log's format, by its first bytes where the format has a signature, and opening it."""

import zipfile
from pathlib import Path

from mcap.exceptions import McapError
from mcap.records import Header
from mcap.stream_reader import StreamReader

from deploy.recording.mcap_file import LIBRARY
from deploy.recording.mcap_file import MAGIC as MCAP
from firmware_bridge.buses.interface import import_extra
from firmware_bridge.errors import InputError
from hil.data.logs.formats.csv_file import read_csv
from hil.data.logs.formats.json_file import read_json, read_json_lines
from hil.data.logs.formats.npz_file import read_npz
from hil.data.logs.table import ReadOptions, Table

_EXTRA = "logs"
_TABLE_SUFFIXES = {".csv", ".tsv", ".npz", ".parquet", ".json", ".jsonl", ".ndjson", ".xlsx", ".xls", ".ods"}
_LEROBOT_INFO = "meta/info.json"
_BAG_METADATA = "metadata.yaml"
_EXPORT = "Export it as CSV or Parquet."
# The first bytes of the files that people have and Driftgate does not read, what each is, and what to do.
_OTHER_KINDS = (
    (b"\x89HDF", "an HDF5 file", _EXPORT),
    (b"MATLAB ", "a MATLAB file", "Export it with writetable."),
    (b"ULog", "a PX4 ULog", "Convert it with ulog2csv."),
    (b"TDSm", "a LabVIEW TDMS file", _EXPORT),
    (b"MDF     ", "an ASAM MDF file", _EXPORT),
    (b"WPILOG", "a WPILib log", _EXPORT),
    ((b"RRF0", b"RRF1", b"RRF2"), "a Rerun recording", _EXPORT),
    (b"ARROW1", "an Arrow or Feather file", _EXPORT),
    (b"\x93NUMPY", "one numpy array, with no names", "Save it with numpy.savez, as named arrays."),
    ((b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"), "a Python pickle, which can run code", _EXPORT),
    ((b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"(\xb5/\xfd", b"7z\xbc\xaf"), "a compressed file", "Unpack it."),
    (b"version https://git-lfs", "a Git LFS pointer, and not the file", "Download it with `git lfs pull`."),
    (b"%PDF", "a PDF document", _EXPORT),
    ((b"\x89PNG", b"\xff\xd8\xff"), "an image", _EXPORT),
    ((b"<?xml", b"<!DOCTYPE", b"<!doctype", b"<html", b"<robot", b"<mujoco"), "XML or HTML", _EXPORT),
)


def read_tables(path: Path, options: ReadOptions | None = None) -> list[Table]:
    """Open a file, a bag, a LeRobot dataset or a folder of files. A bag gives a table for each topic.

    Raises:
        InputError: If it is of another kind, is damaged, is over a limit, or needs an extra that is missing.
    """
    options = options or ReadOptions()
    try:
        return _read_folder(path, options) if path.is_dir() else _read_file(path, options)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}. Check the path.") from None


def _read_folder(folder: Path, options: ReadOptions) -> list[Table]:
    if (folder / _LEROBOT_INFO).is_file():
        files = sorted(folder.glob("data/**/*.parquet"))
        if not files:
            raise InputError(
                f"{folder} is a LeRobot dataset with no Parquet file in data/. Download it whole."
            )
        for file in files:
            _first_bytes(file)
        return [_read_parquet(folder, files, folder / _LEROBOT_INFO)]
    files = [file for file in sorted(folder.iterdir()) if file.is_file() and not file.name.startswith(".")]
    if (folder / _BAG_METADATA).is_file() and any({".db3", ".mcap"} & set(file.suffixes) for file in files):
        return _read_bag(folder, options)
    tables = [file for file in files if file.suffix.lower() in _TABLE_SUFFIXES]
    if not tables:
        raise InputError(
            f"{folder} is a folder, but no ROS 2 bag or LeRobot dataset, and it holds no table. "
            f"Name the logs in it, as in {folder / '*'}"
        )
    return [table for file in tables for table in _read_file(file, options)]


def _read_file(path: Path, options: ReadOptions) -> list[Table]:
    start = _first_bytes(path)
    suffix = path.suffix.lower()
    if start.startswith(b"rosbag2_bagfile_information"):
        return _read_bag(path.parent, options)
    if start.startswith(b"#ROSBAG"):
        return _read_bag(path, options, is_ros1=True)
    if start.startswith(MCAP):
        _require_ros_mcap(path)
        return _read_bag(path, options)
    if start.startswith(b"SQLite format 3"):
        if suffix != ".db3":
            raise InputError(f"{path} is an SQLite database. Only a ROS 2 bag's .db3 is read. {_EXPORT}")
        return _read_bag(path, options)
    if start.startswith(b"PAR1"):
        info_file = path.absolute().parent.parent.parent / _LEROBOT_INFO  # of data/CHUNK/FILE.parquet
        return [_read_parquet(path, [path], info_file if info_file.is_file() else None)]
    if start.startswith(b"\xd0\xcf\x11\xe0"):  # an Excel 97 workbook, or any that has a password
        return [_read_workbook(path, options)]
    if start.startswith(b"PK\x03\x04") or suffix == ".npz":
        return [_read_archive(path, options)]
    if suffix in (".jsonl", ".ndjson"):
        return [read_json_lines(path, options)]
    if suffix == ".json" or start.startswith((b'{"', b"[{")):
        return [read_json(path, options)]
    return [read_csv(path, options)]


def _first_bytes(path: Path) -> bytes:
    """Raises InputError if they show a kind of file that is not read."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a pipe or a device. Save the log as a file.")
    with path.open("rb") as file:
        start = file.read(64)
    if not start:
        raise InputError(f"{path} is empty. Record or export it again.")
    for signatures, kind, fix in _OTHER_KINDS:
        if start.startswith(signatures):
            raise InputError(f"{path} is {kind}. Driftgate does not read that as a log. {fix}")
    return start


def _read_archive(path: Path, options: ReadOptions) -> Table:
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error}). Copy or save it again.") from None
    if all(member.endswith(".npy") for member in members):
        return read_npz(path)
    if "content.xml" in members or any(member.startswith("xl/") for member in members):
        return _read_workbook(path, options)
    if any(member.endswith("data.pkl") for member in members):
        raise InputError(f"{path} is a PyTorch file, which can run code. Save its arrays with numpy.savez.")
    raise InputError(f"{path} is a ZIP archive, and neither an NPZ file nor a workbook. Unpack it.")


def _require_ros_mcap(path: Path) -> None:
    try:
        with path.open("rb") as file:
            header = next(StreamReader(file, record_size_limit=1 << 20).records)
    except (McapError, ValueError):
        raise InputError(f"{path} is a damaged MCAP file. Run `mcap recover` on it.") from None
    if isinstance(header, Header) and header.library == LIBRARY:
        raise InputError(f"{path} is a Driftgate recording already. Give it straight to `hil identify`.")
    if isinstance(header, Header) and header.profile != "ros2":
        raise InputError(
            f"{path} is an MCAP file with the profile {header.profile[:40]!r}. Only 'ros2' is read. {_EXPORT}"
        )


def _read_bag(path: Path, options: ReadOptions, is_ros1: bool = False) -> list[Table]:
    import_extra("rosbags", _EXTRA)
    from hil.data.logs.formats.ros_bag import read_bag

    return read_bag(path, options, is_ros1=is_ros1)


def _read_parquet(path: Path, files: list[Path], lerobot_info: Path | None) -> Table:
    import_extra("pyarrow", _EXTRA)
    from hil.data.logs.formats.lerobot import read_dataset
    from hil.data.logs.formats.parquet_file import read_parquet

    return read_dataset(path, lerobot_info, files) if lerobot_info else read_parquet(path, files)


def _read_workbook(path: Path, options: ReadOptions) -> Table:
    import_extra("python_calamine", _EXTRA)
    from hil.data.logs.formats.spreadsheet import read_workbook

    return read_workbook(path, options)
