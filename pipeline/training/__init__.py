"""Training and evaluation on PyTorch, with exact sample accounting. Only these modules import torch."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError("training needs PyTorch: pip install 'sampletables[torch]'", name="torch")
