"""Training and evaluation on PyTorch, with exact sample accounting.

Start with trainer.py. forward.py runs the model and the measures, updates.py steps the optimisers, and
checkpoint.py saves a run. hugging_face.py serves another library's trainer.
"""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError("training needs PyTorch: pip install 'sampletables[torch]'", name="torch")
