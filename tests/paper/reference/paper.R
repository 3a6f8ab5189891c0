# Simulates paper.csv, and writes R's answers for it to paper.json. Run it in this folder: Rscript paper.R
library(splines)
library(survival)

set.seed(14)
n <- 900
d <- data.frame(site = rep(c("A", "B", "C"), c(400, 300, 200)), arm = sample(c("a", "b"), n, TRUE))
d$age <- round(rnorm(n, 60 + 3 * (d$arm == "b") + 2 * (d$site == "C"), 12), 1)
d$stage <- sample(c("I", "II", "III", "IV"), n, TRUE, c(0.3, 0.3, 0.25, 0.15))
d$sex <- sample(c("F", "M"), n, TRUE)
eta <- 0.0008 * (d$age - 60)^2 + 0.02 * (d$age - 60) - 0.5 * (d$arm == "b") * (d$sex == "M")
death <- ceiling(rexp(n, exp(eta) / 300))
relapse <- ceiling(rexp(n, 1 / 500))
seen <- ceiling(runif(n, 100, 400))
d$days <- pmin(death, seen)
d$died <- as.integer(death <= seen)
d$relapsed <- as.integer(relapse <= d$days)
d$relapse_day <- ifelse(d$relapsed == 1, relapse, NA)
d$weight <- ifelse(runif(n) < 0.1, NA, round(rnorm(n, 75, 14), 1))
d$stage[runif(n) < 0.08] <- NA
write.csv(d, "paper.csv", row.names = FALSE, na = "")

d$first <- pmin(d$days, d$relapse_day, na.rm = TRUE)
d$either <- pmax(d$died, d$relapsed)
tight <- coxph.control(eps = 1e-12, toler.chol = 1e-13)

# Table 1, among adults who have a weight of at most 100 kg
kept <- subset(d, age >= 40 & weight <= 100)
smd <- function(x) diff(tapply(x, kept$arm, mean)) / sqrt(mean(tapply(x, kept$arm, var)))
shares <- prop.table(table(kept$arm, kept$stage), 1)[, -1]
spread <- (diag(colSums(shares)) - crossprod(shares)) / 2
years <- pyears(Surv(first, either) ~ arm, kept, scale = 1)
description <- list(
  excluded = c(sum(d$age < 40), sum(d$age >= 40 & d$weight > 100, na.rm = TRUE)),
  unassigned = sum(d$age >= 40 & is.na(d$weight)),
  n = as.vector(table(kept$arm)),
  age_mean = c(tapply(kept$age, kept$arm, mean), mean(kept$age)),
  age_sd = c(tapply(kept$age, kept$arm, sd), sd(kept$age)),
  age_smd = smd(kept$age),
  stage = unclass(table(kept$arm, kept$stage)),
  stage_missing = as.vector(tapply(is.na(kept$stage), kept$arm, sum)),
  stage_smd = sqrt(mahalanobis(shares[2, ], shares[1, ], spread)),
  events = as.vector(years$event),
  person_time = as.vector(years$pyears)
)

# A spline's curve against 60, at site A. The last two points lie beyond its boundary knots.
at <- c(30, 45, 70, 80, 95)
basis <- function(x) ns(x, knots = c(50, 65), Boundary.knots = c(35, 80))
own <- subset(d, site == "A")
curve <- function(fit) {
  terms <- grep("basis", names(coef(fit)))
  contrast <- sweep(basis(at), 2, basis(60))
  list(
    estimate = as.vector(contrast %*% coef(fit)[terms]),
    se = sqrt(diag(contrast %*% vcov(fit)[terms, terms] %*% t(contrast))),
    arm = coef(fit)[["armb"]]
  )
}
logistic <- glm(died ~ arm + basis(age), binomial, own, control = list(epsilon = 1e-14))
splines <- list(
  cox = curve(coxph(Surv(days, died) ~ arm + basis(age), own, control = tight)),
  logistic = curve(update(logistic, start = coef(logistic)))
)

# The effect on the first of two events, at each site and in each merged stage; and the test of interaction
d$group <- c(I = "early", II = "middle", III = "late", IV = "late")[d$stage]
cells <- expand.grid(site = c("A", "B", "C"), group = c("early", "middle", "late"))
for (i in seq_len(nrow(cells))) {
  rows <- which(d$site == cells$site[i] & d$group == cells$group[i])
  fit <- coxph(Surv(first, either) ~ arm + age, d[rows, ], control = tight)
  cells[i, c("estimate", "se")] <- c(coef(fit)[["armb"]], sqrt(vcov(fit)[1, 1]))
}
squares <- function(formula) deviance(lm(formula, cells, weights = 1 / se^2))
statistic <- squares(estimate ~ site) - squares(estimate ~ site + group)
subgroups <- list(estimate = cells$estimate, se = cells$se, p = pchisq(statistic, 2, lower.tail = FALSE))

software <- paste0(R.version.string, ", survival ", packageVersion("survival"))
answers <- list(software = software, description = description, splines = splines, subgroups = subgroups)
jsonlite::write_json(answers, "paper.json", digits = NA, auto_unbox = TRUE, pretty = TRUE)
