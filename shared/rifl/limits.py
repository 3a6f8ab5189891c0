"""Sizes past which input is refused before any work."""

SITES = 1_000
TERMS = 200
HIGHDIM_TERMS = 10_000
STEP_TERMS = 1_000  # of a propensity model, or of all that an imputation reads
TARGETS = 200
ANALYSES = 100
STUDY_TARGETS = 2_000  # over all of a study's analyses
STUDY_COVARIANCES = 400_000  # likewise, so that an answer fits in BODY_BYTES
LEVELS = 200
CODED_VALUES = 2_000  # of one column, over all its merged levels
COMPONENTS = 20  # of a composite outcome
KNOTS = 12
CURVE_POINTS = 50  # of a spline
SUBGROUPS = 20  # variables, in one analysis
TABLE_CELLS = 2_000  # of a Table 1
CRITERIA = 50
RESAMPLES = 10_000
NAME_LENGTH = 200
ROUNDS = 3

BODY_BYTES = 16 * 2**20
INBOX_BYTES = 512 * 2**20
NESTING = 20

CLOCK_SKEW_SECONDS = 300
LONG_POLL_SECONDS = 25
