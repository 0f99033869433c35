# Writes families_mgcv.json. Run it from this folder: Rscript families.R
suppressMessages({library(mgcv); library(lme4)})
cards <- read.csv("cards.csv", stringsAsFactors = TRUE)
cards <- cards[cards$age >= 18, ]  # seven ages are under 1
shown <- cards[seq(1, nrow(cards), by = 20), ]
numbers <- function(x) paste0("[", paste(signif(x, 8), collapse = ", "), "]")
entry <- function(name, ...) {
  parts <- list(...)
  sprintf('"%s": {%s}', name, paste0('"', names(parts), '": ', sapply(parts, numbers), collapse = ", "))
}
models <- list(
  binomial = list("owner", binomial), poisson = list("reports", quasipoisson), negbin = list("reports", nb),
  gamma = list("income", function() Gamma("log")), tweedie = list("expenditure", tw)
)
entries <- sapply(names(models), function(name) {
  formula <- as.formula(paste(models[[name]][[1]], "~ selfemp + dependents + s(age) + s(months)"))
  fit <- gam(formula, data = cards, family = models[[name]][[2]](), method = "REML")
  at <- predict(fit, shown, se.fit = TRUE)
  theta <- if (is.null(fit$family$getTheta)) 0 else fit$family$getTheta(TRUE)
  scale <- if (name == "tweedie") fit$reml.scale else fit$sig2
  entry(name, slopes = coef(fit)[2:3], sds = sqrt(diag(vcov(fit)))[2:3], link = at$fit, link_sds = at$se.fit,
        theta = theta, scale = scale)
})
mixed <- glmer(y ~ trt + week + (1 | ID), read.csv("bacteria.csv", stringsAsFactors = TRUE), binomial, nAGQ = 25)
entries <- c(entries, entry("glmer", coef = fixef(mixed), sds = sqrt(diag(as.matrix(vcov(mixed)))), between = getME(mixed, "theta")))
origin <- sprintf('"origin": "mgcv %s and lme4 %s"', packageVersion("mgcv"), packageVersion("lme4"))
writeLines(c("{", paste(c(origin, entries), collapse = ",\n"), "}"), "families_mgcv.json")
