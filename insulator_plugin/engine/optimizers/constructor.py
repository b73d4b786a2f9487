"""Parameter groups for any optimizer."""

from mmengine.optim import DefaultOptimWrapperConstructor
from mmengine.registry import OPTIM_WRAPPER_CONSTRUCTORS
from torch import nn

from ..initial_weights import has_pretrained_init

MIN_HIDDEN_WIDTH = 32
DEFAULT_PARAMWISE_CFG: dict = dict(pretrained_lr_mult=1.0, pretrained_backbone=False, custom_keys={})


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class ShapeGroupedOptimWrapperConstructor(DefaultOptimWrapperConstructor):
    """Group parameters by shape, so that none is omitted because of its name.

    Vectors (biases, norms, ξ) get no weight decay. Wide matrices are marked ``hidden``, which only ``MuonAdamW`` reads.

    Args:
        optim_wrapper_cfg: As in MMEngine.
        paramwise_cfg: ``pretrained_lr_mult`` scales the rate of a pretrained backbone. That is one whose ``init_cfg``
            loads weights, or any with ``pretrained_backbone``, which the runner sets for ``load_from``. ``custom_keys``
            is as in MMEngine: the longest key in a parameter's name gives its ``lr_mult`` and ``decay_mult``.
    """

    def __init__(self, optim_wrapper_cfg: dict, paramwise_cfg: dict | None = None) -> None:
        super().__init__(optim_wrapper_cfg, {**DEFAULT_PARAMWISE_CFG, **(paramwise_cfg or {})})
        if unknown := self.paramwise_cfg.keys() - DEFAULT_PARAMWISE_CFG.keys():
            raise ValueError(f"paramwise_cfg takes only {list(DEFAULT_PARAMWISE_CFG)}, got {sorted(unknown)}")

    def add_params(self, params: list[dict], module: nn.Module, **kwargs: object) -> None:
        """Append the groups of ``module`` to ``params``."""
        init_cfg = getattr(getattr(module, "backbone", None), "init_cfg", None)
        is_pretrained = self.paramwise_cfg["pretrained_backbone"] or has_pretrained_init(init_cfg)
        custom_keys, parameters = self.paramwise_cfg["custom_keys"], dict(module.named_parameters())
        if unused := [key for key in custom_keys if not any(key in name for name in parameters)]:
            raise ValueError(f"paramwise_cfg.custom_keys has {unused}, which no parameter name contains")
        keys_by_priority = sorted(sorted(custom_keys), key=len, reverse=True)
        groups: dict[tuple[bool, bool, bool, str | None], list[nn.Parameter]] = {}
        for name, parameter in parameters.items():
            if parameter.requires_grad:
                is_matrix = parameter.dim() > 1
                hidden = is_matrix and min(parameter.flatten(1).shape) >= MIN_HIDDEN_WIDTH
                key = next((key for key in keys_by_priority if key in name), None)
                groups.setdefault((name.startswith("backbone."), is_matrix, hidden, key), []).append(parameter)
        for (in_backbone, is_matrix, hidden, key), members in groups.items():
            custom = dict(custom_keys.get(key, {}))
            default_lr_mult = self.paramwise_cfg["pretrained_lr_mult"] if in_backbone and is_pretrained else 1
            lr = self.base_lr * custom.pop("lr_mult", default_lr_mult)
            decay = (self.base_wd or 0) * custom.pop("decay_mult", 1 if is_matrix else 0)
            group = dict(params=members, lr=lr, weight_decay=decay, hidden=hidden, backbone=in_backbone)
            params.append(group | custom)  # as in MMEngine, other keys are options of the optimizer
