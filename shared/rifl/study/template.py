"""A study to start from."""

TEMPLATE = """\
## A RIFL study. It is data: nothing in it is ever evaluated.
## Lines with one # are optional settings. Try it on a file with: rifl-agent fit study.toml data.csv

name = "Death after stroke"
# description = "Shown to each hospital before it approves."
# ethics = "REC 26/0412"          # likewise
# dataset = "default"             # the alias that each site maps to its own data
# sites = ["Aarhus", "Bern", "Cork", "Delft", "Essen"]   # by default, every enrolled site

## Rows must meet every criterion. `min` and `max` are inclusive.
# include = [{ column = "AGE", min = 18 }, { column = "STYPE", one_of = ["TACS", "PACS", "POCS"] }]

## What to report; by default, every term. Terms are named AGE, RXASP=Y, log(RSBP) and RXASP=Y:AGE.
# targets = ["RXASP=Y", { name = "Twenty years older", weights = { AGE = 2 } }]
## Words for the findings, as in "Aspirin, against none: hazard ratio for death".
# labels = { DIED = "death", RXASP = { label = "Treatment", levels = { Y = "Aspirin", N = "none" } } }

## CHOOSE what is assumed to agree, before anyone sees a result. Until then the study can only be tried out.
## `rifl plan 900,400,80,...` shows each choice's length for your sites' sizes. Replace the line with one of:
##   majority = {}                    most sites: the weakest, and long when many sites are small
##   majority = { patients = 0.5 }    sites with most of the patients
##   majority = { patients = 0.8 }    or { share = 0.8 } for 80% of the sites, or { sites = 12 } for a count
majority = { undecided = true }
# agree_on = "target"             # or "model", or a list of terms
# alpha = 0.05
# simultaneous = false            # true: the intervals hold together

# deadline = "7d"                 # for each round, in s, m, h or d
# quorum = 3                      # replies needed by then; by default, more than half
# share_estimates = false         # true: each site sees the others' estimates

# arm = "RXASP"                   # the groups that descriptions and absolute risks compare
# subgroups = [{ column = "SEX", levels = ["F", "M"] }]   # each level's effect, and a test of interaction

## For several analyses in one study, list them at the end. Each inherits whatever it does not state:
##   [[analyses]]
##   name = "Death"
##   role = "primary"
##   [[analyses]]
##   name = "Table 1"
##   analysis = "description"
##   [[analyses]]
##   name = "Survival"
##   analysis = { kind = "risk", times = [14, 30, 90, 180] }
##   [[analyses]]
##   name = "Early deaths"
##   role = "sensitivity"
##   model.outcome.horizon = 14

[model]
family = "cox"                    # or "logistic", "risk_ratio", "poisson", "gaussian", "fine_gray"
covariates = [
  ## The reference level comes first. A value that is no level stops the site's fit.
  { column = "RXASP", type = "categorical", levels = ["N", "Y"] },
  ## Per decade. `range` holds the plausible values, and catches a wrong unit.
  { column = "AGE", type = "numeric", center = 70, scale = 10, range = [16, 110] },
  ## Transforms are log, log1p, log2, log10, sqrt, square and inverse.
  # { column = "RSBP", type = "numeric", transform = "log", range = [50, 300] },
  ## Bands include their lower end: <6, [6,24) and >=24.
  # { column = "RDELAY", type = "numeric", cuts = [6, 24] },
  ## A natural cubic spline, shown as a curve against the reference.
  # { column = "GLUCOSE", knots = [4, 6, 8, 14], reference = 6 },
  # { column = "RCONSC", levels = ["F", "impaired"], merge = { impaired = ["D", "U"] } },
]
# interactions = [["RXASP", "AGE"]]
# strata = "STYPE"                # Cox only
# ties = "efron"                  # Cox only; or "breslow"
# offset = { column = "DAYS", transform = "log" }   # exposure, for Poisson rates
# weights = "WEIGHT"
# cluster = "WARD"
# patient = "PATIENT"             # where a patient may have several rows
# estimator = "ml"                # plain maximum likelihood, as in R; the default is bias-reduced
# variance = "sandwich"           # or "model", or "robust"; the default suits the family
# missing = "impute"              # multiple imputation at each site; by default, rows with gaps are dropped
## Where treatment was not randomised: weight by a propensity score, with "overlap", "ate" or "att" weights.
# propensity = { treatment = "RXASP", weights = "overlap", covariates = [{ column = "AGE" }] }

[model.outcome]
column = "DIED"
time = "TD"                       # Cox only; or give `start_date` and `end_date` columns
# event_value = "1"               # or a list of values
# non_event_value = "0"
# horizon = 180                   # censor follow-up here
# entry = "ENTRY"                 # delayed entry, or the start of a start-stop row
"""
