"""Modules go into MMEngine's root registry, so that their bare names resolve in both toolboxes' scopes."""

from .backbones.ac_darknet import ACDarknet
from .backbones.csp_darknet53 import CSPDarknet53
from .backbones.dcsp_darknet53 import DCSPDarknet53
from .backbones.imagenet import ImageNetInit
from .backbones.mobilenet import MobileNetFeatures
from .backbones.slim_convnext import SlimConvNeXt
from .backbones.timm_features import TimmFeatures
from .data_preprocessor import StackedBatchPreprocessor
from .dense_heads.amfdh import AMFDH
from .dense_heads.disc_head import DiscYOLOv8Head
from .dense_heads.narrow_yolov8 import NarrowYOLOv8HeadModule
from .dense_heads.small_box_init import SmallStartYOLOv8HeadModule
from .dense_heads.static_yolov8 import StaticYOLOv8Head
from .dense_heads.stored_anchors import FittedYOLOv5Head, FittedYOLOv7Head
from .layers.attn_c3 import AttnC3
from .layers.awdmsm import AWDMSM
from .layers.meta_acon import MetaACON
from .layers.sanet import SANet
from .losses.siou import SIoU
from .necks.ac_pafpn import ACPAFPN
from .necks.yolov4_neck import YOLOv4Neck
