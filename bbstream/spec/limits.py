"""The limits on what a spec may ask for. docs/language.md lists them for users."""

from bbstream.spec.durations import SECOND

SIZE = 256 * 1024  # bytes
NESTING = 32
NUMBER_LENGTH = 100  # characters
EXPONENT = 300
COMPONENTS = 32
FITTED_COMPONENTS = 8
SHAPES = (1e-6, 1e15)
TRIALS = 1_000
MEASURES = 100
OUTCOMES = 100
ALERTS = 100
REQUIREMENTS = 100
OVERRIDES = 200  # the most `prior … for` lines, and likewise `objective` and `success`
ALERT_ADDRESSES = 10
KEY_FIELDS = 16
STRATA = 10_000  # the most strata that one key may have
PARSES = 8
PATH_PARTS = 8  # dot-separated names in the path after `each`
COUNT = 10**15
DURATIONS = (SECOND // 1000, 3650 * 86_400 * SECOND)
STEPS_PER_WINDOW = 10_000
STEPS_PER_CHANGE = 1_440
