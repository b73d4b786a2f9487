"""Every workaround for the OpenMMLab stack. Importing this package applies those that patch a toolbox."""

import warnings

import insulator_mmcv_ops  # noqa: F401  (a checkout that was never installed has no .pth file)

from . import python  # noqa: F401  # isort: skip  (first: importing mmdet needs it)
from . import (  # noqa: F401
    activations,
    assigners,
    checkpoints,
    collate,
    config_bases,
    config_defaults,
    custom_imports,
    detr,
    device,
    heads,
    inferencer,
    runner,
)

# MMEngine finds mmyolo:: configs with it, and requirements/ holds setuptools at a version that has it.
warnings.filterwarnings("ignore", "pkg_resources is deprecated")
warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming release")  # mmdet's calls rely on today's default
warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")  # older torch has no other name for it
warnings.filterwarnings("ignore", "`torch.cuda.amp")  # the old names, in MMEngine's fp16 and mmdet's SimOTA
warnings.filterwarnings("ignore", "In MMCV v1.4.4")  # PP-YOLOE uses HSigmoid with the new defaults
warnings.filterwarnings("ignore", "Setting MKL_NUM_THREADS")  # torchrun says the same about OMP_NUM_THREADS
warnings.filterwarnings("ignore", "Multi-processing start method")  # MMEngine picks fork over Python's default
