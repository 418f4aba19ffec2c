"""The color of each cost in videos and reports, and the colors of the HUD and labels."""

Color = tuple[int, int, int]

# From the Okabe-Ito palette, which is distinguishable with color vision deficiency.
COST_COLORS: tuple[Color, ...] = (
    (213, 94, 0),
    (0, 114, 178),
    (0, 158, 115),
    (204, 121, 167),
    (230, 159, 0),
    (86, 180, 233),
    (240, 228, 66),
)
COMMANDED_VELOCITY_COLOR = (255, 255, 255)
ACTUAL_VELOCITY_COLOR = (150, 60, 255)
BACKGROUND_COLOR = (18, 22, 28)
BAR_BACKGROUND_COLOR = (58, 64, 74)
TEXT_COLOR = (240, 242, 245)
SECONDARY_TEXT_COLOR = (160, 168, 180)
WARNING_COLOR = (255, 224, 70)


def get_color(cost_index: int) -> Color:
    """Return the RGB color of the cost at `cost_index`, cycling through `COST_COLORS`."""
    return COST_COLORS[cost_index % len(COST_COLORS)]


def get_hex_color(cost_index: int) -> str:
    """Return the color of the cost at `cost_index` as "#rrggbb"."""
    return "#" + bytes(get_color(cost_index)).hex()
