"""The method's version, and the constants that were set by simulation. Changing one raises the version."""

METHOD_VERSION = 2  # rises when the same answers and seed would give other numbers

# Small sites: benchmarks/validate_regression.py, tables `binary` and `robust`.
FEW_EVENTS = 20  # a site with this much information gets half the weight that it would earn
WALD_EVENTS = 100  # the fewest behind an estimated variance that a Wald test can trust
FLOOR_EVENTS = 20  # with fewer expected events or Gaussian rows behind a fit, a sandwich has a floor
TAIL_INFLATION = 6  # of a Gaussian row with high leverage; it doubles the variance of a group of five

# The guaranteed interval: benchmarks/validate_summaries.py --only guaranteed.
MANY_SITES = 12, 36  # between these counts, each share below moves from its first value to its second
VECTOR_SHARE = 0.45, 0.1  # of the level spent on screening, for the test on the whole vector
PAIRS_SHARE = 0.05, 0.45  # likewise, for the pairwise tests
JOINT_PAIRS_SHARE = 0.2  # the most for them with inverse-variance weights
FLATTER_WEIGHTS = 8, 24  # sites left out of a set, over which its weights go from precisions to their roots

# The headline: benchmarks/validate_summaries.py --only headline.
NEAR_MAJORITY = 6.0  # standard errors from its estimate, within which sites are asked to agree
DOUBT, DOUBT_OF_THREE = 0.01, 0.25  # levels of that test: with many sites, and with three

# What a debiased lasso leaves, in standard errors: benchmarks/validate_extended.py, table `bias`.
LINEAR_BIAS, LOGISTIC_BIAS = 0.15, 0.25

# Imputation and propensity weights: benchmarks/validate_observational.py.
FEW_DONORS = 2.5  # variance between imputations grows by this, times the predictors for each observed event
UNMATCHED_WEIGHT = 30  # the k-th most extreme patient stands for at most k times this many
SHARED_SHORTFALL = 3  # how many times the variance counts that a sample's weights lack
SELECTION_Z = 0.7  # a lasso's penalty, as a share of the largest score that noise would give

# Noise: benchmarks/audit.py.
NOISE_MARGIN = 1.4  # its variance over the greatest influence squared, since an outcome can swing past it
MOST_COVER = 2.0  # noise has the covariance's shape, and past this multiple of it hides little more
CHEAP_COVER = 0.5  # up to this, a sandwich is covered in full, for its second largest term
NOISE_SIZE_BLUR = 1.0  # the SD of the log of its variance, beside a sandwich
GAUSSIAN_REACH, POISSON_REACH = 2.5, 2.0  # how many SDs from its mean an outcome might have been
SPARSE_COVER, SPARSE_POWER = 45.0, 4  # its least variance, from that of a group with few events
MOST_SPARSE_COVER = 5.0

# Rows of a Table 1 past which its noise grows: benchmarks/validate_paper.py presence.
COUNTS_TOGETHER, MOMENTS_TOGETHER = 8, 3
