# Simulated patients, and R's answers for them. From this folder: Rscript make.R
suppressMessages({library(survival); library(survey); library(mice); library(jsonlite)})
set.seed(20)
n <- 600
age <- round(rnorm(n, 60, 10), 1)
stage <- sample(c("I", "II", "III"), n, TRUE, c(.45, .35, .2))
smoker <- rbinom(n, 1, .35)
lab <- round(.03 * (age - 60) + .4 * smoker + rnorm(n), 3)
earlier <- round(lab + rnorm(n, 0, .7), 3)
drug <- rbinom(n, 1, plogis(-.5 + .04 * (age - 60) + .5 * lab + .7 * (stage == "III")))
eta <- -.5 * drug + .03 * (age - 60) + .5 * lab + .5 * smoker + .4 * (stage == "II") + .8 * (stage == "III")
failure <- rexp(n, .3 * exp(eta)); other <- rexp(n, .15); lost <- runif(n, .3, 3)
d <- data.frame(age, stage, smoker, lab, earlier, drug, ward = sample(40, n, TRUE), w = round(runif(n, .5, 2), 2),
  died = rbinom(n, 1, plogis(eta - 1)), score = round(eta + rnorm(n), 3), visits = rpois(n, exp(eta / 2)),
  time = round(pmin(failure, other, lost), 6),
  status = ifelse(failure < pmin(other, lost), 1, ifelse(other < lost, 2, 0)))
d$event <- 1 * (d$status == 1)
lacking <- function(x) replace(x, runif(n) < plogis(-2 + .7 * d$died + .7 * d$event + .8 * d$died * drug), NA)
d$lab_seen <- lacking(lab); d$smoker_seen <- lacking(smoker); d$stage_seen <- lacking(stage)
write.csv(d, "patients.csv", row.names = FALSE, quote = FALSE)

tight <- glm.control(1e-13, 100)
weigh <- function(e, kind, a = d$drug) {
  switch(kind, overlap = e * (1 - e), ate = 1, att = e) / ifelse(a == 1, e, 1 - e)
}
families <- list(logistic = list("died", quasibinomial()), gaussian = list("score", gaussian()),
  poisson = list("visits", quasipoisson()), risk_ratio = list("died", quasipoisson()))

# An estimate and each row's influence on it, with the weights taken as known.
fit <- function(what, weights) {
  d$weights <- weights
  if (what == "cox") {
    f <- coxph(Surv(time, event) ~ drug, d, weights = weights, control = coxph.control(eps = 1e-11))
    return(list(coef(f), residuals(f, "dfbeta", weighted = TRUE)))
  }
  if (what == "risk") {
    arms <- lapply(0:1, function(a) {
      f <- survfit(Surv(time, event) ~ 1, d[d$drug == a, ], weights = weights, influence = 1)
      at <- sum(f$time <= 1.5)
      list(f$surv[at], replace(numeric(n), d$drug == a, f$influence.surv[, at]))
    })
    moves <- arms[[1]][[2]] - arms[[2]][[2]]
    # Releases of survival differ in whether this includes the weight. It must sum to zero.
    if (abs(sum(moves)) > 1e-9) moves <- moves * weights
    return(list(arms[[1]][[1]] - arms[[2]][[1]], moves))
  }
  f <- svyglm(reformulate("drug", families[[what]][[1]]), svydesign(~1, weights = ~weights, data = d),
    family = families[[what]][[2]], control = tight)
  moves <- ((model.matrix(f) * f$weights * residuals(f, "working")) %*% f$naive.cov)[, 2]
  stopifnot(abs(sum(moves^2) * n / (n - 1) / vcov(f)[2, 2] - 1) < 1e-6)
  list(coef(f)[2], moves)
}

# The derivative in the propensity model's coefficients is numerical, and so owes nothing to our formula.
weighted <- function(what, kind, base = rep(1, n), cluster = seq_len(n)) {
  scores <- glm(drug ~ age + lab + stage, quasibinomial, d, weights = base, control = tight)
  x <- model.matrix(scores); e <- fitted(scores)
  at <- function(b) fit(what, base * weigh(plogis(drop(x %*% b)), kind))
  slope <- sapply(seq_len(ncol(x)), function(j) {
    h <- 1e-4 / max(abs(x[, j])) * (seq_len(ncol(x)) == j)
    (at(coef(scores) + h)[[1]] - at(coef(scores) - h)[[1]]) / (2 * sum(h))
  })
  known <- at(coef(scores))
  moves <- known[[2]] + (x * base * (d$drug - e)) %*% solve(crossprod(x, x * base * e * (1 - e)), slope)
  list(coef = unname(known[[1]]), se = sqrt(sum(rowsum(moves, cluster)^2)))
}
out <- list()
for (kind in c("overlap", "ate", "att")) {
  for (what in c(names(families), "cox", "risk")) out$weighted[[kind]][[what]] <- weighted(what, kind)
  w <- weigh(fitted(glm(drug ~ age + lab + stage, binomial, d, control = tight)), kind)
  split <- finegray(Surv(time, factor(status)) ~ drug + weight, cbind(d, weight = w), etype = "1")
  out$fine_gray[[kind]] <- unname(coef(coxph(Surv(fgstart, fgstop, fgstatus) ~ drug, split, weights = fgwt * weight)))
  difference <- function(x, w) diff(sapply(0:1, function(a) weighted.mean(x[drug == a], w[drug == a]))) /
    sqrt(mean(tapply(x, drug, var)))
  out$balance[[kind]] <- lapply(list(age = age, lab = lab, "stage=II" = stage == "II", "stage=III" = stage == "III"),
    function(x) c(difference(x, rep(1, n)), difference(x, w)))
  out$effective_sizes[[kind]] <- as.vector(tapply(w, drug, function(w) sum(w)^2 / sum(w^2)))
}
out$sampled <- weighted("logistic", "ate", d$w, d$ward)

imputed <- function(outcome, analyse) {
  g <- with(d, data.frame(drug, age, earlier, lab = lab_seen, smoker = factor(smoker_seen),
    stage = factor(stage_seen), outcome))
  each <- lapply(complete(mice(g, m = 200, maxit = 5, printFlag = FALSE), "all"), analyse)
  coefs <- sapply(each, coef); between <- (1 + 1 / 200) * apply(coefs, 1, var)
  total <- rowMeans(sapply(each, function(f) diag(vcov(f)))) + between
  lapply(list(coef = rowMeans(coefs), se = sqrt(total), missing_information = between / total),
    function(x) unname(tail(x, 6)))
}
terms <- c("drug", "age", "lab", "smoker", "stage")
out$imputed$logistic <- imputed(d["died"], function(g) glm(reformulate(terms, "died"), binomial, g))
out$imputed$cox <- imputed(data.frame(event = d$event, hazard = nelsonaalen(d, time, event)),
  function(g) coxph(reformulate(terms, "Surv(time, event)"), cbind(g, time = d$time)))
out$versions <- sapply(c("base", "survival", "survey", "mice"), function(p) as.character(packageVersion(p)), simplify = FALSE)
write_json(out, "answers.json", auto_unbox = TRUE, digits = 12, pretty = TRUE)
