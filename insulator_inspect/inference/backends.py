"""Thread-safe inference backends for OpenVINO and ONNX Runtime."""

import importlib.metadata
import importlib.util
import logging
import os
import platform
import threading
from contextlib import nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ..utils.errors import InputError
from ..utils.files import get_cache_directory
from .model_info import BUNDLED_MODEL, METADATA_KEY

BACKEND_NAMES = ("auto", "openvino", "onnxruntime", "cuda", "tensorrt")
# ONNX Runtime's execution providers, in order of priority.
_PROVIDERS = dict(
    onnxruntime=["CPUExecutionProvider"],
    cuda=["CUDAExecutionProvider"],
    tensorrt=["TensorrtExecutionProvider", "CUDAExecutionProvider"],
)
# By default, cuDNN times every convolution algorithm for each new input shape, and ROIs have dozens of shapes.
# TF32 is on by default, and has the 10-bit mantissa of fp16.
_PROVIDER_OPTIONS = dict(CUDAExecutionProvider=dict(cudnn_conv_algo_search="HEURISTIC", use_tf32="0"))
OPENVINO_CACHE_NAME = "openvino-f32"  # OpenVINO does not key its cache by precision
CUDA_BATCH_SIZE = 4  # a tile has up to four times the pixels of a square frame

logger = logging.getLogger(__name__)

# Both runtimes start their telemetry on import. ONNX Runtime's disable_telemetry_events() does not stop its uploader.
os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1")


class InferenceBackend(Protocol):
    """A loaded model, with the name of its backend, its JSON metadata, and its maximum batch size."""

    name: str
    metadata: str | None
    batch_size: int

    def __call__(self, images: np.ndarray) -> list[np.ndarray]:
        """Map (B, H, W, 3) BGR uint8 pixels to the graph's outputs, in the order of docs/formats.md."""


@cache
def _get_openvino_core() -> Any:
    """Return the process-wide ``Core``. Destroying the last one unloads the CPU plugin while threads still use it."""
    # Streams share compiled kernels only through this cache. Its default of 1024 holds those of under 20 input shapes.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "8192")
    import openvino

    # The first use of a tensor's data releases the GIL under a C++ lock. Two threads that do so at once deadlock.
    _ = openvino.Tensor(openvino.Type.u8, [1]).data
    return openvino.Core()


def _build_openvino_settings(path: Path, core_count: int, stream_count: int) -> dict[str, Any]:
    """Only the bundled model is cached, since OpenVINO never evicts from its cache."""
    settings: dict[str, Any] = dict(
        INFERENCE_NUM_THREADS=core_count, NUM_STREAMS=stream_count, ENABLE_HYPER_THREADING=True
    )
    settings["ENABLE_CPU_PINNING"] = False  # the same cores also decode
    # The default is bf16 or f16 where the CPU has it, which moves scores across the calibrated thresholds.
    settings["INFERENCE_PRECISION_HINT"] = "f32"
    if path == BUNDLED_MODEL:
        with suppress(OSError):  # without a writable cache, the model is compiled on every start
            (directory := get_cache_directory() / OPENVINO_CACHE_NAME).mkdir(parents=True, exist_ok=True)
            if os.access(directory, os.W_OK):  # OpenVINO fails on an entry that it can neither read nor remove
                settings["CACHE_DIR"] = str(directory)
    return settings


class OpenVinoBackend:
    """Runs a model on the CPU, with one inference request per thread."""

    def __init__(self, model: bytes, settings: dict[str, Any]) -> None:
        core = _get_openvino_core()
        graph = core.read_model(model)
        key = ["framework", METADATA_KEY]
        self.metadata = graph.get_rt_info(key).astype(str) if graph.has_rt_info(key) else None
        self._compiled = core.compile_model(graph, "CPU", settings)
        self._local = threading.local()
        self.name, self.batch_size = "openvino", 1

    def __call__(self, images: np.ndarray) -> list[np.ndarray]:
        """See ``InferenceBackend``."""
        if not hasattr(self._local, "request"):
            self._local.request = self._compiled.create_infer_request()
        return list(self._local.request.infer([images]).values())


class OnnxRuntimeBackend:
    """Runs a model with the execution providers of ``name``, and raises if the first is unusable."""

    def __init__(self, model: bytes, name: str, thread_count: int) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()  # for Windows builds that do not read the variable
        options: Any = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = thread_count, 3
        options.enable_mem_pattern = False  # it would keep a plan for every input shape
        provider, available_providers = _PROVIDERS[name][0], onnxruntime.get_available_providers()
        if provider not in available_providers:
            raise RuntimeError(f"this build of ONNX Runtime has no {provider}; install onnxruntime-gpu")
        if name != "onnxruntime":
            from .dequantization import dequantize_graph  # importing onnx would slow the start on a CPU

            model = dequantize_graph(model)
            if name == "tensorrt":  # its provider has no option for TF32, and reads this whenever it builds an engine
                os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")
            onnxruntime.preload_dlls()  # pip installs CUDA and cuDNN outside the dynamic linker's search path
        provider_options = [_PROVIDER_OPTIONS.get(provider_name, {}) for provider_name in _PROVIDERS[name]]
        self._session = onnxruntime.InferenceSession(model, options, _PROVIDERS[name], provider_options)
        if provider not in self._session.get_providers():  # ONNX Runtime falls back to the CPU without raising
            raise RuntimeError(f"{provider} failed to load; check the GPU's driver and the CUDA libraries")
        self.metadata = self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)
        is_batched = name == "cuda" and self._session.get_inputs()[0].shape[0] != 1
        self.name, self.batch_size = name, CUDA_BATCH_SIZE if is_batched else 1
        # Each concurrent call allocates its own activations, so the GPU's memory would grow with the worker count.
        self._lock = threading.Lock() if is_batched else nullcontext()

    def __call__(self, images: np.ndarray) -> list[np.ndarray]:
        """See ``InferenceBackend``."""
        with self._lock:
            return self._session.run(None, {"pixels": images})


def _has_gpu_package() -> bool:
    return any(importlib.metadata.distributions(name="onnxruntime-gpu"))


def _list_candidates() -> list[str]:
    """List the backends for "auto" in order of preference, without importing a runtime."""
    installed = [name for name in ("openvino", "onnxruntime") if importlib.util.find_spec(name)]
    may_have_gpu = _has_gpu_package() or platform.machine() == "aarch64"  # Jetson builds have other package names
    return ["cuda", *installed] if may_have_gpu and "onnxruntime" in installed else installed


def create_backend(model: bytes, path: Path, name: str, core_count: int, stream_count: int) -> InferenceBackend:
    """Load a model in a backend. If "auto" falls back to the CPU despite onnxruntime-gpu, a warning is logged.

    Args:
        model: The contents of an ONNX file.
        path: The path of that file.
        name: One of ``BACKEND_NAMES``. Only "auto" falls back to another backend.
        core_count: The number of CPU cores that all concurrent calls share.
        stream_count: The number of concurrent calls.

    Raises:
        InputError: If ``name`` is unknown, or no candidate backend can load the model.
    """
    if name not in BACKEND_NAMES:
        raise InputError(f"engine must be one of {', '.join(BACKEND_NAMES)}, got {name!r}")
    errors: dict[str, str] = {}
    for candidate in _list_candidates() if name == "auto" else [name]:
        try:
            backend: InferenceBackend = (
                OpenVinoBackend(model, _build_openvino_settings(path, core_count, stream_count))
                if candidate == "openvino"
                else OnnxRuntimeBackend(model, candidate, max(core_count // stream_count, 1))
            )
        except Exception as error:  # each runtime has its own types for an invalid model and for a missing library
            errors[candidate] = str(error).strip().rpartition("\n")[2]
            continue
        if "cuda" in errors and _has_gpu_package():
            logger.warning("Running on the CPU with %s, since the cuda engine failed: %s", candidate, errors["cuda"])
        return backend
    reasons = "; ".join(f"{candidate}: {reason}" for candidate, reason in errors.items())
    raise InputError(f"{path}: cannot be run as an ONNX model ({reasons or 'install openvino'})")
