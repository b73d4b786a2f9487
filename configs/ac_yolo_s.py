# AC-YOLO: the paper's architecture, with the recipe that works best on a few hundred images.
_base_ = "./_base_/yolov5.py"

model = dict(
    backbone=dict(type="ACDarknet", awdmsm=True, attn_c3=True),
    neck=dict(type="ACPAFPN", awdmsm_levels=[2]),
    bbox_head=dict(
        head_module=dict(type="AMFDH", act_cfg=dict(type="MetaACON")),
        loss_bbox=_base_.siou,
    ),
)
