"""Inference engines: one graph, one robot, buffers allocated once."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.errors import InputError, unknown

Floats = NDArray[np.float32]

BATCH_AXIS = "batch"
ENGINES = ("auto", "cpu")


class Engine(Protocol):
    """Write into `inputs`, call `run`, read `outputs`. Every buffer is float32, of shape (1, width)."""

    @property
    def description(self) -> str: ...

    @property
    def inputs(self) -> Mapping[str, Floats]: ...

    @property
    def outputs(self) -> Mapping[str, Floats]: ...

    def run(self) -> None: ...


class OnnxRuntimeEngine:
    def __init__(self, graph: bytes) -> None:
        self._session = _open_session(graph, single=True)
        self.description = f"cpu (ONNX Runtime {require_onnxruntime().__version__})"
        self.inputs = _buffers(self._session.get_inputs())
        self.outputs = _buffers(self._session.get_outputs())
        self._binding = self._session.io_binding()
        for bind, buffers in (
            (self._binding.bind_input, self.inputs),
            (self._binding.bind_output, self.outputs),
        ):
            for name, buffer in buffers.items():
                bind(name, "cpu", 0, np.float32, buffer.shape, buffer.ctypes.data)

    def run(self) -> None:
        self._session.run_with_iobinding(self._binding)


def open_engine(graph: bytes, name: str = "auto") -> Engine:
    if name not in ENGINES:
        raise InputError(unknown("engine", name, ENGINES))
    return OnnxRuntimeEngine(graph)


class BatchedGraph:
    """A graph run on many rows at once, for evaluating and judging. Inputs that it lacks are ignored."""

    def __init__(self, graph: bytes) -> None:
        self._session = _open_session(graph, single=False)
        self.input_widths: dict[str, int] = {port.name: port.shape[1] for port in self._session.get_inputs()}
        self._output_names = [port.name for port in self._session.get_outputs()]

    def __call__(self, inputs: Mapping[str, Floats]) -> dict[str, Floats]:
        feed = {name: np.ascontiguousarray(inputs[name], np.float32) for name in self.input_widths}
        return dict(zip(self._output_names, self._session.run(None, feed), strict=True))


def _buffers(ports: list[Any]) -> dict[str, Floats]:
    return {port.name: np.zeros((1, port.shape[1]), np.float32) for port in ports}


def require_onnxruntime() -> Any:
    try:
        import onnxruntime
    except ImportError:
        raise InputError(
            "ONNX Runtime is not installed. In Driftgate's folder, run: pip install '.[cpu]'"
        ) from None
    return onnxruntime


def _open_session(graph: bytes, *, single: bool) -> Any:
    ort = require_onnxruntime()
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1  # waking a pool costs more than these graphs do
    options.log_severity_level = 4  # failures are raised, and reported once
    if single:
        options.add_free_dimension_override_by_name(BATCH_AXIS, 1)
    try:
        return ort.InferenceSession(graph, options, providers=["CPUExecutionProvider"], enable_fallback=0)
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise InputError(f"ONNX Runtime cannot load the graph: {error}. Export the bundle again.") from None
