"""Counts, windows, alerts and reports. There is no I/O here, and time is an argument.

Other packages use only these names. `Engine` says in which order its calls come.
"""

from bbstream.engine.batch import ReportBatch
from bbstream.engine.combiner import Combiner, Observations
from bbstream.engine.counts import Group, Key, KeyCounts
from bbstream.engine.distributed import DistributedEngine
from bbstream.engine.emit import Due
from bbstream.engine.engine import Engine
from bbstream.engine.frames import Report, as_dicts, message_keys
from bbstream.engine.limits import MAX_KEYS
from bbstream.engine.numbering import keys_in
from bbstream.engine.saving import (
    HEADER,
    RESET_HINT,
    check_same_counting,
    forgetting,
    key_of,
    reading_state,
    saved_spec,
)
from bbstream.engine.selection import KeyPriors, selects
from bbstream.engine.stages import reject_future
from bbstream.engine.strata import StratifiedCounts
from bbstream.engine.transitions import Transition
from bbstream.engine.units import UnitCounts
from bbstream.engine.usual import history_needed
from bbstream.engine.usual_past import layout_of

__all__ = [
    "HEADER",
    "MAX_KEYS",
    "RESET_HINT",
    "Combiner",
    "DistributedEngine",
    "Due",
    "Engine",
    "Group",
    "Key",
    "KeyCounts",
    "KeyPriors",
    "Observations",
    "Report",
    "ReportBatch",
    "StratifiedCounts",
    "Transition",
    "UnitCounts",
    "as_dicts",
    "check_same_counting",
    "forgetting",
    "history_needed",
    "key_of",
    "keys_in",
    "layout_of",
    "message_keys",
    "reading_state",
    "reject_future",
    "saved_spec",
    "selects",
]
