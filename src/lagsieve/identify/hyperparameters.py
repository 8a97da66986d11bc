"""The hyperparameters of the automatic fit, each with its rationale."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Hyperparameters:
    # Computational budget.
    #: Levenberg-Marquardt iterations per fit.
    max_iterations: int = 10
    #: The smallest relative MSE reduction that justifies another iteration.
    tolerance: float = 2e-3
    #: The tolerance of the final fit, whose coefficients are reported with standard errors.
    final_tolerance: float = 1e-6
    #: Successive halving: after each stage of a search, the maximum ratio of its MSE to the best so
    #: far. The first stages only optimize, with `halving_iteration_counts`; the rest change terms.
    halving_ratios: tuple[float, ...] = (30.0, 8.0, 6.0, 4.0, 3.0, 2.0)
    halving_iteration_counts: tuple[int, ...] = (4, 12, 24)
    #: The excess MSE allowed to an unconverged fit, as a fraction of the output variance per unit
    #: of that maximum ratio.
    excess_mse_fraction: float = 0.003
    #: A joint or single-output search continues only with an RMSE within this factor of the best.
    max_error_ratio: float = 3.0
    #: A search uses enough rows for this effective sample size, within `search_row_limits`.
    target_effective_sample_size: int = 1500
    search_row_limits: tuple[int, int] = (6000, 120_000)
    #: Rows used by the model families with short memory.
    short_memory_row_count: int = 12_000
    #: Rows used by regressions that only provide initial estimates.
    initial_fit_row_count: int = 3000

    #: A plant test has at most this many inputs, and lasts at most this many time constants. There
    #: the initial condition affects the gains, so a process model's structure is searched for each.
    max_step_test_input_count: int = 2
    max_step_test_length: float = 50.0
    #: A model with more terms than this is an approximation, not the plant's equation. The costly
    #: searches for an exact equation do not start from it.
    max_exact_term_count: int = 12
    #: A two-filter model is searched for only if the best so far leaves under this fraction of the
    #: output variance. With more noise, the filters cannot be separated.
    max_two_filter_error_fraction: float = 0.1

    # Term selection.
    #: With more inputs than this, the inputs are screened first. With fewer, screening loses more
    #: by missing weak effects than it gains by removing false positives.
    max_unscreened_input_count: int = 15
    #: The penalty per term, in units of twice the log-likelihood. It is about the likelihood ratio
    #: statistic of the best of a set of proposed terms that are all irrelevant.
    term_penalty: float = 8.0
    #: The penalty for any term that a search selected, which is one of several lags.
    lag_penalty: float = 2.0
    #: The most by which selecting and fitting terms on a record can lower the log of its MSE.
    max_optimism: float = 1.4
    #: One term is proposed per two effective samples, within these limits.
    proposal_count_limits: tuple[int, int] = (64, 160)
    max_terms: int = 40
    #: Lags up to this are always searched. Longer lags need evidence, and a longer `y_init`.
    max_short_lag: int = 10
    #: The prior standard deviation of one term's effect, relative to that of the output.
    prior_effect_std: float = 1.0
    #: Factors of products are clipped this fraction of the training range outside that range.
    #: Clipping at the range itself would prevent valid extrapolation.
    extrapolation_margin: float = 0.25

    # Cross-validation.
    #: The fraction of the record that each fold holds out.
    held_out_fraction: float = 0.25
    #: The number of measured output samples that initialize a held-out simulation.
    warmup_sample_count: int = 20

    # Model selection.
    #: The probability that a residual test rejects a correct model.
    significance_level: float = 0.002
    #: The largest ratio of two errors of one model that other rows or a refit can cause by chance.
    max_chance_error_ratio: float = 2.0
    #: The minimum length of a synthetic input, in samples.
    min_synthetic_input_length: int = 1000
    #: The selection cost of a model is log(squared distance to the ensemble mean + `error_weight`
    #: * (training MSE + held-out MSE)) + `complexity_penalty` * log(model size). The held-out error
    #: is too noisy to select by alone, but it reveals a model that extrapolates badly.
    error_weight: float = 0.3
    complexity_penalty: float = 0.3
    #: The same penalty for selection at a horizon, where the errors of good models differ less.
    horizon_complexity_penalty: float = 0.02
    #: The cost of a model that oscillates under constant inputs, or whose one-step MSE exceeds that
    #: of an autoregression by the given ratio. It is finite, since a plant may really oscillate.
    inadmissibility_penalty: float = 1.5
    max_autoregression_ratio: float = 1.2
    #: Where every model has a bias, a record is worth this many independent samples for comparing
    #: them: the weights are proportional to the training RMSE to the minus this power.
    biased_sample_size: float = 3.0
    #: Nonlinear terms flatter the log of the training RMSE by this much, times log(1 + their count)
    #: and divided by the number of operating points in the record.
    nonlinearity_penalty: float = 4.0
    #: A candidate whose BIC exceeds the lowest by more than this has under 1% of its weight.
    max_bic_difference: float = 9.0
    #: The number of candidates that are cross-validated for each output, at most.
    max_finalist_count: int = 4
    #: The number of other candidates that a model keeps for its intervals.
    max_alternative_count: int = 4
    #: In closed loop, the maximum excess of an ensemble member's log prediction MSE over the best.
    closed_loop_tolerance: float = 0.7
    #: An RMSE above this fraction of the output's standard deviation is reported as a poor fit.
    poor_fit_threshold: float = 0.5


HYPERPARAMETERS = Hyperparameters()
