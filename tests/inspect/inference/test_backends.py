"""Backend selection on a GPU install, with a mock ONNX Runtime."""

import os
import sys
from pathlib import Path
from unittest import mock

import onnx
import pytest

from insulator_inspect import InputError
from insulator_inspect.inference import backends
from insulator_inspect.inference.model_info import BUNDLED_MODEL

CPU, CUDA, TENSORRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))


@pytest.fixture
def runtime(monkeypatch):
    """Like onnxruntime-gpu with pip's CUDA libraries, it loads a GPU provider only after ``preload_dlls``."""

    def create_session(model, options, providers, provider_options):
        active_providers = [*providers, CPU] if runtime.preload_dlls.called and runtime.has_gpu else [CPU]
        return mock.Mock(get_providers=lambda: active_providers, get_inputs=lambda: [runtime.input])

    runtime = mock.Mock(has_gpu=True)
    runtime.input.shape = ["batch", "height", "width", 3]
    runtime.get_available_providers.return_value = [TENSORRT, CUDA, CPU]
    runtime.InferenceSession.side_effect = create_session
    monkeypatch.setattr("os.environ", dict(os.environ))
    monkeypatch.setitem(sys.modules, "onnxruntime", runtime)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: name == "onnxruntime")
    monkeypatch.setattr(backends, "_has_gpu_package", lambda: True)
    return runtime


def create_backend(name):
    return backends.create_backend(b"", Path("model.onnx"), name, 1, 1)


@pytest.mark.parametrize(
    ("name", "expected_name", "expected_providers"),
    [("auto", "cuda", [CUDA]), ("cuda", "cuda", [CUDA]), ("tensorrt", "tensorrt", [TENSORRT, CUDA])],
)
def test_gpu_engines_preload_cuda_libraries(runtime, caplog, name, expected_name, expected_providers):
    assert create_backend(name).name == expected_name and not caplog.records
    assert runtime.InferenceSession.call_args.args[2] == expected_providers


@pytest.mark.parametrize(
    ("name", "batch_axis", "expected_batch_size"),
    [("cuda", "batch", 4), ("cuda", 1, 1), ("tensorrt", "batch", 1), ("onnxruntime", "batch", 1)],
)
def test_only_cuda_batches_and_only_with_a_dynamic_axis(runtime, name, batch_axis, expected_batch_size):
    runtime.input.shape[0] = batch_axis
    assert create_backend(name).batch_size == expected_batch_size


@pytest.mark.parametrize("name", ["auto", "cuda", "tensorrt"])
def test_gpu_engines_get_a_float_graph_with_the_same_metadata(runtime, name):
    backends.create_backend(BUNDLED_MODEL.read_bytes(), BUNDLED_MODEL, name, 1, 1)
    model, _, providers, provider_options = runtime.InferenceSession.call_args.args
    model = onnx.load_from_string(model)
    onnx.checker.check_model(model, full_check=True)
    assert not {"QuantizeLinear", "DequantizeLinear"} & {node.op_type for node in model.graph.node}
    float_weights = {tensor.name for tensor in model.graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT}
    assert all(set(node.input[1:]) <= float_weights for node in model.graph.node if node.op_type == "Conv")
    assert model.metadata_props == onnx.load(BUNDLED_MODEL).metadata_props
    assert provider_options[providers.index(CUDA)]["use_tf32"] == "0"


def test_cpu_engine_does_not_load_cuda(runtime, caplog):
    assert create_backend("onnxruntime").name == "onnxruntime" and not caplog.records
    assert not runtime.preload_dlls.called and runtime.InferenceSession.call_args.args[2] == [CPU]


def test_auto_warns_of_fallback_to_cpu(runtime, caplog):
    runtime.has_gpu = False
    assert create_backend("auto").name == "onnxruntime"
    (record,) = caplog.records
    assert record.levelname == "WARNING" and "on the CPU" in record.message and CUDA in record.message


def test_auto_is_silent_on_arm_without_gpu_build(runtime, caplog, monkeypatch):
    runtime.get_available_providers.return_value = [CPU]
    monkeypatch.setattr(backends, "_has_gpu_package", lambda: False)
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    assert create_backend("auto").name == "onnxruntime" and not caplog.records


@pytest.mark.parametrize("name", ["cuda", "tensorrt"])
def test_explicit_gpu_engine_never_falls_back(runtime, name):
    runtime.has_gpu = False
    with pytest.raises(InputError, match="failed to load"):
        create_backend(name)
    runtime.get_available_providers.return_value = [CPU]
    with pytest.raises(InputError, match="install onnxruntime-gpu"):
        create_backend(name)
