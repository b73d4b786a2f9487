# The paper's 0.01 and 0.937 are YOLOv5's SGD defaults, so it may have used SGD although it says Adam.
_base_ = "./ac_yolo_s_paper.py"

optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="SGD", lr=0.01, momentum=0.937, nesterov=True, weight_decay=0.0005)
)
