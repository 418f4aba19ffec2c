"""Matplotlib settings that all figures share."""

from typing import Any

RC_PARAMS: Any = {
    "text.parse_math": False,  # a `$` in a name is a literal character, not a mathtext delimiter
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
