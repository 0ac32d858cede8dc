"""JSON messages in an MCAP file: written off the control thread, and read as far as they go."""

import contextlib
import io
import json
import os
import queue
import struct
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, BinaryIO

from mcap.data_stream import ReadDataStream, RecordBuilder
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.records import Channel, Chunk, ChunkIndex, Message
from mcap.stream_reader import breakup_chunk
from mcap.writer import CompressionType, Writer
from pydantic_core import to_json

from deploy.realtime import start_helper_thread
from firmware_bridge.errors import InputError, WriteFailed

MAGIC = b"\x89MCAP0\r\n"  # starts an MCAP file, and ends one that was closed
LIBRARY = "driftgate"  # in the header, by which a recording is told from a ROS bag
FLUSH_INTERVAL_S = 0.5  # the most of a run that a power cut loses
MAX_FILE_BYTES = 4 << 30  # the largest that is read, as a recording is held in memory
MAX_RECORD_BYTES = 16 << 20  # far above any chunk that is written here
MAX_BACKLOG = 100_000  # messages that wait for the disk
_CHUNK_BYTES = 32 << 10  # larger buffers of uneven size fragment the heap, and the process creeps up
_FULL_SHARE = 0.95  # of the largest file that can be read; the rest is for its index
_UNWRITTEN_SECTOR = bytes(512)  # as a power cut leaves it
_CRC_NOT_COMPUTED = 0  # MCAP's checksum for a chunk that has none
CHUNK_LIST_FIELD = "_Writer__chunk_indices"  # private to mcap, so a test holds each release to it
_RECORD_HEAD = struct.Struct("<BQ")  # opcode and length


class _SpilledIndex:
    """Takes the place of the writer's list of chunks, which would grow in memory at every flush."""

    def __init__(self, spill: BinaryIO) -> None:
        self._spill = spill

    def append(self, index: ChunkIndex) -> None:
        record = RecordBuilder()
        index.write(record)
        self._spill.write(record.end())

    def __iter__(self) -> Iterator["_SpilledIndex"]:
        yield self  # the writer calls `write` on each item, and this one writes them all

    def write(self, summary: RecordBuilder) -> None:
        self._spill.seek(0)
        summary.write(self._spill.read())


class McapSink:
    """Writes JSON messages to an MCAP file, on a thread of its own.

    Args:
        path: The file to create.
        schemas: Each topic's JSON Schema.
        overwrite: Whether the file may exist already.
        warn: Hears why, if the disk fails. Later messages are then dropped.
        recorded_at: The recording's date. Now by default.

    Raises:
        WriteFailed: The file cannot be created.
    """

    def __init__(
        self,
        path: Path,
        schemas: Mapping[str, Mapping[str, Any]],
        overwrite: bool,
        warn: Callable[[str], None],
        recorded_at: datetime | None = None,
    ) -> None:
        self._recorded_at = recorded_at or datetime.now(timezone.utc)
        self.path = path
        self._schemas = schemas
        self._warn = warn
        self._stop_reason: str | None = None
        try:
            self._file = path.open("wb" if overwrite else "xb")
        except OSError as error:
            raise WriteFailed(f"Cannot create {path}: {error.strerror}. Choose another name.") from None
        self._queue: queue.SimpleQueue[tuple[str, float, Mapping[str, Any]] | None] = queue.SimpleQueue()
        self._thread = start_helper_thread("recorder", self._work)

    def put(self, topic: str, time_s: float, message: Mapping[str, Any]) -> None:
        """Queue a message, with no wait for the disk. Numpy arrays in it must not change afterwards."""
        if self._stop_reason is None:
            self._queue.put((topic, time_s, message))
            if self._queue.qsize() > MAX_BACKLOG:
                self._stop("the disk does not keep up. Record to a faster one.")

    def catch_up(self) -> None:
        """Wait until most of the queue is written. This is for a caller with no robot to keep running."""
        while self._queue.qsize() > MAX_BACKLOG // 10 and self._thread.is_alive():
            time.sleep(0.01)

    def close(self) -> str | None:
        """Write what is queued, and close the file. Return why it stopped early, or None."""
        self._queue.put(None)
        self._thread.join()
        return self._stop_reason

    def _stop(self, why: str) -> None:
        if self._stop_reason is None:
            self._stop_reason = f"The recording {self.path} stopped early: {why}"
            self._queue.put(None)

    def _work(self) -> None:
        _sync_folder(self.path.parent)
        try:
            with self._file, _nameless_file(self.path.parent) as spill:
                self._write(_SpilledIndex(spill))
        except OSError as error:
            self._stop(f"{error.strerror}. Free some space.")
        if self._stop_reason:
            with contextlib.suppress(OSError):  # the log may be on the same disk
                self._warn(f"warning: {self._stop_reason}")

    def _write(self, index: _SpilledIndex) -> None:
        writer = Writer(self._file, chunk_size=_CHUNK_BYTES, compression=CompressionType.NONE)
        vars(writer)[CHUNK_LIST_FIELD] = index
        writer.start(library=LIBRARY)
        channel_ids = self._register_channels(writer)
        flush_at = 0.0
        while True:
            with contextlib.suppress(queue.Empty):
                item = self._queue.get(timeout=FLUSH_INTERVAL_S / 2)
                if item is None:
                    break
                topic, time_s, message = item
                time_ns = round(time_s * 1e9)
                content = to_json(message, fallback=lambda array: array.tolist())  # twice as fast as json
                writer.add_message(channel_ids[topic], time_ns, content, time_ns)
            if time.monotonic() >= flush_at:
                flush_at = time.monotonic() + FLUSH_INTERVAL_S
                writer.flush()
                self._sync()
                if self._file.tell() > _FULL_SHARE * MAX_FILE_BYTES:
                    self._stop(f"it is near the limit of {MAX_FILE_BYTES >> 30} GiB. Record shorter runs.")
        writer.finish()
        self._sync()

    def _register_channels(self, writer: Writer) -> dict[str, int]:
        # The date is in no message, so that one seed always gives the same messages.
        metadata = {"recorded_at": self._recorded_at.isoformat()}
        channel_ids = {}
        for topic, schema in self._schemas.items():
            name = "driftgate" + topic.replace("/", ".")
            schema_id = writer.register_schema(name, "jsonschema", json.dumps(schema).encode())
            channel_ids[topic] = writer.register_channel(topic, "json", schema_id, metadata)
        return channel_ids

    def _sync(self) -> None:
        self._file.flush()
        if self.path.is_file():  # a pipe or a device cannot be synced
            os.fsync(self._file.fileno())


def _sync_folder(folder: Path) -> None:
    """Make a new file's name outlast a power cut too, where the file system can."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _nameless_file(folder: Path) -> BinaryIO:
    try:
        return tempfile.TemporaryFile(dir=folder)
    except OSError:  # a recording may go to a pipe, in a folder that takes no files
        return io.BytesIO()


def is_mcap(path: Path) -> bool:
    """Return whether the file starts as an MCAP file does. Raises OSError if it cannot be read."""
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def read_messages(path: Path) -> Iterator[tuple[str, bytes]]:
    """Yield each message's topic and content, in the order written. A file that was cut off just ends early.

    Raises:
        InputError: The file cannot be read, is damaged or too large, or is not as Driftgate writes them.
    """
    topics: dict[int, str] = {}
    with _reading(path) as file:
        for chunk in _chunks(file, path):
            for record in breakup_chunk(chunk):
                if isinstance(record, Channel):
                    topics[record.id] = record.topic
                elif isinstance(record, Message):
                    yield topics[record.channel_id], record.data


def ends_with_topic(path: Path, topic: str) -> bool:
    """Return whether the file's last whole chunk has a message on `topic`. Raises as `read_messages` does.

    It takes apart only that chunk and those that name the topic, so it is quick on a long recording.
    """
    channel_ids = set()
    last_chunk = None
    with _reading(path) as file:
        for chunk in _chunks(file, path):
            last_chunk = chunk
            if topic.encode() in chunk.data:
                channels = [record for record in breakup_chunk(chunk) if isinstance(record, Channel)]
                channel_ids |= {channel.id for channel in channels if channel.topic == topic}
        records = breakup_chunk(last_chunk) if last_chunk else []
    return any(isinstance(record, Message) and record.channel_id in channel_ids for record in records)


def read_date(path: Path) -> datetime | None:
    """Return when the file was recorded, in UTC, or None if it does not say."""
    with _reading(path) as file, contextlib.suppress(KeyError, ValueError):
        for chunk in _chunks(file, path):
            for record in breakup_chunk(chunk):
                if isinstance(record, Channel):
                    return datetime.fromisoformat(record.metadata["recorded_at"]).astimezone(timezone.utc)
    return None


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[BinaryIO]:
    """Open the file, and turn what goes wrong in reading it into an InputError."""
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give the path of an .mcap file.") from None
    except (McapError, struct.error, KeyError, ValueError, OverflowError):
        raise damaged(path, "a record is malformed") from None


def _chunks(file: BinaryIO, path: Path) -> Iterator[Chunk]:
    """Yield the whole chunks. A broken one ends a file that was never closed, and is damage in any other."""
    size = os.fstat(file.fileno()).st_size
    if file.read(len(MAGIC)) != MAGIC:
        raise InputError(f"{path} is not an MCAP file. Give a recording made by `run` or `hil run`.")
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES >> 30} GiB. Record shorter runs.")
    file.seek(-len(MAGIC), os.SEEK_END)
    was_closed = size > len(MAGIC) and file.read() == MAGIC
    file.seek(len(MAGIC))
    while True:
        head = file.read(_RECORD_HEAD.size)
        if len(head) < _RECORD_HEAD.size:
            break
        opcode, length = _RECORD_HEAD.unpack(head)
        if opcode == Opcode.DATA_END:
            return
        if opcode == 0 or length > size - file.tell():  # a power cut can leave zeros at the end
            break
        if length > MAX_RECORD_BYTES:
            raise damaged(path, f"a record is over the limit of {MAX_RECORD_BYTES >> 20} MiB")
        content = file.read(length)
        if opcode == Opcode.CHUNK:
            if not was_closed and _is_half_written(content):
                break
            yield _parse_chunk(content, path)
        elif opcode not in (Opcode.HEADER, Opcode.MESSAGE_INDEX):
            raise damaged(path, f"it has a record of type {opcode} outside a chunk")
    if was_closed:
        raise damaged(path, "a record has the wrong length")


def _is_half_written(chunk_content: bytes) -> bool:
    """A whole chunk ends with the closing brace of a JSON message."""
    return _UNWRITTEN_SECTOR in chunk_content or not chunk_content.endswith(b"}")


def _parse_chunk(content: bytes, path: Path) -> Chunk:
    chunk = Chunk.read(ReadDataStream(io.BytesIO(content)))
    if chunk.compression:
        raise InputError(f"{path} is compressed, so Driftgate did not write it. Use the original.")
    if chunk.uncompressed_crc not in (_CRC_NOT_COMPUTED, zlib.crc32(chunk.data)):
        raise damaged(path, "a chunk does not match its checksum")
    return chunk


def damaged(path: Path, how: str) -> InputError:
    """Make the error for a recording that cannot be trusted. `how` says what is wrong with it."""
    return InputError(f"{path} is damaged or not a Driftgate recording: {how}. Copy or record it again.")
