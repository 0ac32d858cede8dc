"""Inference engines, by name. One that is asked for and absent is an error, and never a fallback."""

from deploy.engines.cuda import GpuFault
from deploy.engines.interface import BATCH_AXIS, Absent, Engine, Floats, Notify, Precision, quiet
from deploy.engines.onnx_runtime import BatchedGraph, CpuEngine, CudaEngine, require_onnxruntime
from deploy.engines.tensorrt_engine import TensorRtEngine
from firmware_bridge.errors import InputError, unknown

__all__ = [
    "BATCH_AXIS",
    "ENGINES",
    "Absent",
    "BatchedGraph",
    "Engine",
    "Floats",
    "Notify",
    "Precision",
    "open_engine",
    "quiet",
    "require_onnxruntime",
]

ENGINES = ("cpu", "cuda", "tensorrt")


def open_engine(graph: bytes, name: str, precision: Precision = "fp32", notify: Notify = quiet) -> Engine:
    """One graph, unchecked. `deploy.loading` opens and checks a bundle's, and is what knows `auto`."""
    if name not in ("auto", *ENGINES):
        raise InputError(unknown("engine", name, ("auto", *ENGINES)))
    try:
        if name == "tensorrt":
            return TensorRtEngine(graph, precision, notify)
        return CudaEngine(graph) if name == "cuda" else CpuEngine(graph)
    except GpuFault as error:  # no rig is involved yet
        raise InputError(str(error)) from None
