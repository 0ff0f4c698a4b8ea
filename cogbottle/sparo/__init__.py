"""SPARO (Vani et al., ECCV 2024): a read-out that makes an encoding from separately attended slots.

The names below are the public ones. The modules beneath are internal.
"""

from cogbottle.sparo.attention import attention_maps
from cogbottle.sparo.benchmarks.evaluate import evaluate_clip
from cogbottle.sparo.clip import create_clip
from cogbottle.sparo.models.encoder import create_encoder
from cogbottle.sparo.readout import SPARO
from cogbottle.sparo.models.saving import load, save
from cogbottle.sparo.selection import select_slots
from cogbottle.sparo.plots.figures import explore_slots

__all__ = [
    "SPARO",
    "attention_maps",
    "create_clip",
    "create_encoder",
    "evaluate_clip",
    "explore_slots",
    "load",
    "save",
    "select_slots",
]
