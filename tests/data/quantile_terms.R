# Writes quantile_terms.json. Run it in this folder: Rscript quantile_terms.R
suppressMessages({ library(qgam); library(quantreg); library(survival) })
set.seed(1)
ozone <- na.omit(read.csv("ozone.csv")[c("Ozone", "Wind", "Temp", "Month")])
boys <- transform(read.csv("boys.csv"), Subject = factor(Subject))
relapse <- read.csv("relapse.csv")

numbers <- function(x) sprintf("[%s]", paste(signif(x, 6), collapse = ", "))
object <- function(parts, gap = " ") {
  sprintf("{%s}", paste(sprintf('"%s": %s', names(parts), parts), collapse = paste0(",", gap)))
}
answer <- function(estimate, sd) object(c(estimate = numbers(estimate), sd = numbers(sd)))

predicted <- function(formula, data, tau, rows, ...) {
  capture.output(fit <- qgam(formula, data, qu = tau, ...))
  with(predict(fit, data[rows, ], se.fit = TRUE), answer(fit, se.fit))
}

# Portnoy's estimator, with bootstrap standard errors.
censored <- function(tau) {
  fit <- crq(Surv(log(TIME), CENSOR) ~ AGE + BECK + NDT + TREAT + SITE, data = relapse, method = "Portnoy")
  table <- summary(fit, taus = c(tau, tau + 0.01), R = 500)[[1]]$coefficients
  answer(coef(fit, tau), table[, "Std Error"])
}

days <- seq(1, nrow(ozone), 10)
visits <- seq(1, nrow(boys), 10)
rising <- gam(height ~ s(age, k = 6) + s(Subject, bs = "re"), data = boys, method = "REML")
versions <- sapply(c("qgam", "mgcv", "quantreg"), function(name) paste(name, packageVersion(name)))
writeLines(object(c(
  origin = sprintf('"quantile_terms.R, with %s"', paste(versions, collapse = ", ")),
  cyclic = predicted(log(Ozone) ~ Wind + s(Month, bs = "cc", k = 5), ozone, 0.5, days,
                     argGam = list(knots = list(Month = c(0, 12)))),
  surface = predicted(log(Ozone) ~ te(Wind, Temp), ozone, 0.5, days),
  surface_upper = predicted(log(Ozone) ~ te(Wind, Temp), ozone, 0.8, days),
  groups = predicted(height ~ age + I(age^2) + s(Subject, bs = "re"), boys, 0.5, visits),
  monotone = with(predict(rising, boys[visits, ], se.fit = TRUE), answer(fit, se.fit)),
  censored_0.25 = censored(0.25),
  censored_0.5 = censored(0.5),
  censored_0.7 = censored(0.7)
), "\n "), "quantile_terms.json")
