"""Every threshold that decides whether a fit is `ok`.

One with a published source names it. The others were chosen so that the tests named above them pass both ways: faults
that were planted are found, and clean data raises no alarm.
"""

# Chains. tests/checks/test_diagnostics.py, tests/engines/test_hard_posteriors.py
MAX_RHAT, MIN_ESS = 1.01, 400  # Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021)
SWAPPED_DRAWS = CUT_SHORT_DRAWS = 0.01  # shares of the draws, below which neither is worth a word

# An unknown K. tests/models/mixture/test_unknown_k.py
K_DISAGREEMENT = 0.4  # the total variation between one chain's distribution of K and that of all
K_ERROR = 0.04  # the Monte Carlo error of a probability in n_clusters()
DRAWS_AT_MAX_K = 0.01  # the share of the draws that use every component allowed

# Importance weights, in SVI and LOO. benchmarks/svi_calibration.py
MAX_PARETO_K = 0.7  # Vehtari, Simpson, Gelman, Yao and Gabry (2024)
DRAWS_FOR_MAX_PARETO_K = 2200  # their limit for S draws, 1 - 1 / log10(S), reaches 0.7 here
NEARLY_EQUAL_DRAWS, NEARLY_EQUAL_EFFICIENCY = 400, 0.85  # so many weights, so even, have no tail that matters
MIN_DISTINCT_DRAWS = 200  # effective ones, which give an sd to about 5%

# Optima. tests/engines/test_search.py, benchmarks/search.py
REAL_MASS = 0.03  # a mode with this share of the posterior may not be ignored
SHARE_ERROR = 0.04  # the Monte Carlo error of a mode's share
DISTINCT, DIFFERENT, QUITE_DIFFERENT = 0.01, 0.1, 1 / 3  # shares of the rows that a rival clusters differently
LUCKY_ERRORS, LUCKY_NATS = 2.5, 0.5  # a rival that trails by less could lead in another sample
REPLICATES = 2  # starts that must reach the best optimum
MANY_RIVALS = 3  # with real mass, that one start each reached, which means that more went unseen
# The gain of K classes on one must pass this multiple of that in noise, whose search is quicker, by so many sds.
NOISE_MULTIPLE, NOISE_ERRORS = 1.15, 3.5

# Components. tests/checks/test_diagnostics.py, tests/checks/test_healthy_fits.py
POSSIBLE_TWINS, SURE_TWINS = 0.7, 0.9  # overlaps. Two equal normals one sd apart have 0.8
OFTEN = 0.1  # a share of the draws that is more than a passing visit
ONE_ROW = 0.8  # the share of a component that a single row fills
FEW_ROWS = 3
SELDOM_OBSERVED = 0.25  # of the rate at which the best-observed component has a column
BORROWED = 0.7  # the mean responsibility of the rows that have a column, over that of all the component's rows
FEW_CELLS = 3  # possible answers for each parameter, below which the curvature is searched for a ridge
MAX_ROUNDING = 0.5  # nats of float32's error in the log-likelihood: as much as one posterior sd of a parameter

# Tails. benchmarks/verdict.py
FAMILY_ERRORS = 3.5  # by which a moment within a class must be off, for a wider family to be tried
FAMILY_WIDER = 2.0  # or by which one class's variance must exceed the others' median, on average over the columns
FAMILY_GAIN = 6.0  # the nats that it must add
FAMILY_MOVED, FAMILY_SHIFT = 0.1, 0.3  # the share of the rows that it must move, or a class's centre, in a column's sds

# Priors. tests/checks/test_priors.py
CONFLICT_P = 1e-3  # for the whole fit, if its parameters came from their priors
SENSITIVE = 0.05  # Kallioinen, Paananen, Bürkner and Vehtari (2024)

# Dependence within classes and subjects. tests/summaries/test_classes.py, tests/summaries/test_subjects.py
DEPENDENCE_P, DEPENDENCE_W = 1e-4, 0.2  # for the whole fit; Cohen's (1988) w is 0.1 if small and 0.3 if medium
TRAIT_ITEMS = 3  # with two, only the product of the loadings is identified
MAX_LOADING = 15.0  # the trait then has 98.6% of an item's latent variance
CORRELATED_P = 1e-3  # for the whole fit
CORRELATED_EXCESS = 0.1  # of the variance of a subject's mean or slope, over what the model expects
RANDOM_EFFECTS_GAIN = 8.0  # nats that they must add to one population, for its subjects to differ at all
ZERO_SD = 0.03  # of the error with which one subject's measurements give its effect
NEAR_ZERO = 0.15  # a posterior's 5% quantile over its median, which is 0.09 for a half-normal one
QUADRATURE_ERROR = 0.5  # nats, up to a thousand subjects

# Bounds and atoms. tests/families/test_censored.py, tests/data/test_censoring.py
MIN_EXACT_ROWS = 2.0  # in a component, for a location and a width
SOME_UNSEEN, MOST_UNSEEN = 0.2, 0.5  # of the events that a cure model expects, shares that come after follow-up ends
HEAPED_CLASS = 0.3  # the share of a class's rows at one heaped answer, less that at the two beside it
BLANK_SHARE = 0.05  # fewer blanks than this move no estimate much, whatever they mean
ROUNDED_SHARE = 0.05  # of an atom's rows, that a continuous component lost to it by rounding

# Truncation, bins and skew. tests/checks/test_instruments.py
MOSTLY_UNSEEN, NEARLY_UNSEEN = 0.5, 0.25  # the share of a component that is seen: for a note, and for a warning
MIN_BINS = 4  # with fewer, no pattern in them is worth a word
EDGE_ROWS = 5.0  # that the model expects beyond a column's extreme. If it is right, about one
EDGE_THINNING = 2.0  # the most that the outermost rows may spread, over the next as many. In a normal tail it is over 3
MAX_SLANT = 100.0  # the skewness is then within 0.05% of a half-normal's

# Surveys and weights. tests/fitting/test_survey.py, tests/checks/test_doubtful_input.py
MIN_DEGREES_OF_FREEDOM = 10  # with fewer, a normal 89% interval covers under 86%
OVERSTATED_ROWS = 1.5  # claimed for each effective one. Errors are then a fifth too small
LARGE_WEIGHT = 100

# Codes and slips. tests/data/test_screen.py
# Rows that a gap would have held, were it no gap. On a scale, the chance of none is then under 1 in 100,000. Among
# measurements the density is only roughly known.
GAP_ON_SCALE, GAP = 12, 20
CODE_DISTANCE = 10  # times the range of the other values
CODE_PILE, ABOVE_NEIGHBOURS, ABOVE_ALL = 10, 3, 1.5  # rows, and times others' counts. Prices pile up at many values
CODE_REPEATS = 5  # rows, where the others show no spread to measure a gap by
OUTLYING_IF_LIGHT, OUTLYING = 20, 1000  # times as far from the median as any ordinary cell
OUTLYING_SHARE, OUTLYING_VALUES = 0.1, 5  # more than these are a distant cluster, and not slips
OUTLYING_FEW = 0.01  # the share of the rows up to which any number of values may be slips
STRAY_ANGLES = 0.25  # the largest share of the rows that are slips, and the least concentration of true directions

# Identifiers, dummies and visits. tests/data/test_screen.py, tests/fitting/test_real_tables.py
SERIAL_NEIGHBOURS = 30  # pairs one apart. Measurements would then have no tie with a chance of about (2/3)^30
MIN_POSTCODE = 1000  # smaller whole numbers are as often counts or scores
POSTCODE_TIES = 4  # rows for each distinct value, and times as many possible values as occur
POSTCODE_SPREAD = 0.005  # an sd over its mean. Things that are measured vary more
APART, ALIKE = 2.5, 1.0  # two classes' means, in sds within a class. The halves of a uniform column are 3.5 apart
# Rows that independent columns would have a yes in together. None has a chance of exp(-that).
DUMMY_OVERLAP_IF_NAMED_ALIKE, DUMMY_OVERLAP = 7, 20
VISIT_REPEATS, VISIT_SHARE = 1.5, 0.2  # rows at each time, and the share of the subjects who have that many
# The variance of the rows at each time, over their mean. It is 1 if rows fall on times by chance, as pupils do on
# grades, and is the share that is missing if each series was due at each time.
REGULAR_VISITS = 0.25
VARYING_SUBJECTS, VARYING_SHARE = 10, 0.1  # those whose values would vary if drawn afresh, and the share that do

# `groups=` that may be meant as `by=`: as few subjects as a study has sites, each as large as a small sample.
FEW_GROUPS, LARGE_GROUP = 12, 30
ROWS_FOR_A_CLASS = 4  # with fewer subjects for each class, that is a warning
