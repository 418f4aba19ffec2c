"""Formatting of numbers and tables."""


def format_table(rows: list[list[str]]) -> list[str]:
    """Return one line for each row, with left-aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def format_number(value: float | None, digits: int = 3) -> str:
    """Return `value` with `digits` significant digits, or in full if it is larger; None as `-`."""
    if value is None:
        return "-"
    return f"{value:.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:.{digits}g}"
