# Writes lme4's side of tests/test_random_slopes.py, and the data that it uses. Run it in this folder.
suppressMessages(library(lme4))
machines <- as.data.frame(nlme::Machines)
sets <- list(sleepstudy = sleepstudy, pastes = Pastes[c("strength", "batch", "cask")], machines = machines)
sets$chicks <- transform(as.data.frame(ChickWeight), Diet = paste0("diet", Diet))
for (name in names(sets)) write.csv(sets[[name]], paste0(name, ".csv"), row.names = FALSE, quote = FALSE)
sets$boys <- read.csv("boys.csv")
cases <- list(
  c("sleepstudy", "Reaction ~ Days + (1 + Days | Subject)"),
  c("sleepstudy", "Reaction ~ Days + (0 + Days | Subject)"),
  c("sleepstudy", "Reaction ~ Days + (1 | Subject) + (0 + Days | Subject)"),
  c("boys", "height ~ age + I(age^2) + (age + I(age^2) | Subject)"),
  c("chicks", "weight ~ Time + I(Time^2) + Diet + (Time | Chick)"),
  c("pastes", "strength ~ 1 + (1 | batch/cask)"),
  c("machines", "score ~ Machine + (1 | Worker/Machine)")
)
figures <- lapply(cases, function(case) {
  fit <- lmer(as.formula(case[2]), sets[[case[1]]])
  parts <- subset(as.data.frame(VarCorr(fit)), grp != "Residual")
  list(
    data = case[1], formula = case[2], estimate = I(unname(fixef(fit))), se = I(sqrt(diag(as.matrix(vcov(fit))))),
    sds = I(parts$sdcor[is.na(parts$var2)]), correlations = I(parts$sdcor[!is.na(parts$var2)]),
    sigma = sigma(fit), fitted = unname(fitted(fit))
  )
})
jsonlite::write_json(
  list(lme4 = as.character(packageVersion("lme4")), cases = figures), "random_slopes.json", auto_unbox = TRUE, digits = 5
)
