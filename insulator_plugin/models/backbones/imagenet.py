"""ImageNet weights from Hugging Face, as ``init_cfg=dict(type='ImageNet', repo='timm/...')``."""

from collections.abc import Sequence

from mmengine.registry import WEIGHT_INITIALIZERS
from safetensors.torch import load_file
from torch import nn

from insulator_inspect.utils.errors import InputError


def fetch_weights(repo: str) -> str:
    """Return the path of the weights in Hugging Face's cache. Only the first call for ``repo`` downloads."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache  # slow to import

    if isinstance(cached := try_to_load_from_cache(repo, "model.safetensors"), str):
        return cached
    try:
        return hf_hub_download(repo, "model.safetensors")
    except Exception as error:  # its HTTP client, and so the type of the error, changes between releases
        raise InputError(
            f"{repo}: the ImageNet weights could not be downloaded from huggingface.co ({type(error).__name__}). "
            "Run once with a connection, or train with --from-scratch"
        ) from error


@WEIGHT_INITIALIZERS.register_module(name="ImageNet")
class ImageNetInit:
    """An initializer that, unlike MMEngine's ``Pretrained``, fails unless it loads every layer.

    Args:
        repo: The Hugging Face repository.
        new: Name prefixes of the layers that need no pretrained weights.
        into: The submodule that has the classifier's layout.
    """

    def __init__(self, repo: str, new: Sequence[str] = (), into: str = "") -> None:
        self.repo, self.new, self.into = repo, tuple(new), into

    def __call__(self, module: nn.Module) -> None:
        """Load the weights into ``module``."""
        weights = load_file(fetch_weights(self.repo))
        missing = module.get_submodule(self.into).load_state_dict(weights, strict=False).missing_keys
        if missing := [name for name in missing if not name.startswith(self.new)]:
            raise InputError(f"{self.repo}: has no weights for {missing[0]} of {type(module).__name__}")
