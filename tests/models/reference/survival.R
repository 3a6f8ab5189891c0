# Simulates patients, and records what R's survival and cmprsk give for them: `Rscript survival.R`, here.
library(survival)
library(cmprsk)

set.seed(1)
n <- 300
d <- data.frame(
  arm = rbinom(n, 1, 0.4), age = round(rnorm(n), 2), score = round(rexp(n), 2),
  centre = sample(0:2, n, TRUE), ward = sample(0:29, n, TRUE), weight = sample(1:3, n, TRUE)
)
times <- cbind(rexp(n, 0.6), rexp(n, exp(-0.5 * d$arm + 0.4 * d$age)), rexp(n, 0.7 * exp(0.3 * d$score)))
d$status <- max.col(-times) - 1 # censored, event, competing event
d$time <- round(100 * apply(times, 1, min), 5) # no ties
d$day <- ceiling(d$time / 4) * 4 # many, of every kind
write.csv(d, "survival.csv", row.names = FALSE)

fine_gray <- function(d, time) {
  fit <- crr(d[[time]], d$status, d[c("arm", "age", "score")], gtol = 1e-12, maxiter = 50)
  list(coef = unname(fit$coef), cov = fit$var, inverse = fit$invinf)
}
expanded <- finegray(Surv(time, factor(status)) ~ arm + age + score + centre + strata(centre), d, etype = "1")
stratified <- coxph(
  Surv(fgstart, fgstop, fgstatus) ~ arm + age + score + strata(centre), expanded, weights = fgwt, ties = "breslow"
)

grid <- c(14, 30, 60, 100)
horizon <- 60
curve <- function(arm, time, competing, weighted) {
  d <- d[d$arm == arm, ]
  w <- if (weighted) d$weight else rep(1, nrow(d))
  state <- factor(if (competing) d$status else d$status == 1)
  fit <- survfit(Surv(d[[time]], state) ~ 1, weights = w, id = seq_along(w))
  at <- summary(fit, times = grid)
  found <- list(
    risk = at$pstate[, 2], se = at$std.err[, 2], at_risk = sapply(grid, function(t) sum(d[[time]] >= t)),
    time_lost = summary(fit, rmean = horizon)$table[2, "rmean"]
  )
  if (!competing && !weighted) {
    plain <- survfit(Surv(d[[time]], d$status == 1) ~ 1)
    found$greenwood <- summary(plain, times = grid)$std.err
    found$restricted_mean <- unname(summary(plain, rmean = horizon)$table[c("rmean", "se(rmean)")])
  }
  if (competing && !weighted) found$cuminc <- unname(timepoints(cuminc(d[[time]], d$status), grid)$est[1, ])
  found
}
cases <- expand.grid(
  time = c("time", "day"), competing = c(FALSE, TRUE), weighted = c(FALSE, TRUE), stringsAsFactors = FALSE
)

jsonlite::write_json(list(
  versions = sapply(c("survival", "cmprsk"), function(p) format(packageVersion(p)), simplify = FALSE),
  fine_gray = list(
    time = fine_gray(d, "time"), day = fine_gray(d, "day"),
    repeated = fine_gray(d[rep(1:n, d$weight), ], "day"), stratified = list(coef = unname(coef(stratified)))
  ),
  grid = grid, horizon = horizon,
  curves = lapply(seq_len(nrow(cases)), function(i) {
    c(cases[i, ], list(arms = lapply(0:1, function(arm) do.call(curve, c(arm = arm, cases[i, ])))))
  })
), "survival.json", digits = 12, auto_unbox = TRUE, pretty = TRUE)
