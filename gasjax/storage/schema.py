"""The type tags and the fields of model file format 2.

The strings in `SCHEMAS` are the format, and Python names are not. After renaming an attribute,
write its field as `stored_name=attribute`. A new class needs a new tag and no new version.
"""

from typing import NamedTuple

from gasjax.calibrators.inverse_problem import InversionSettings
from gasjax.calibrators.inversion import FittedInvert
from gasjax.calibrators.invert import Invert
from gasjax.calibrators.log_scale import FittedLogScale, LogModel, LogScale
from gasjax.calibrators.pipeline import Pipeline
from gasjax.calibrators.regress import FittedRegress, Regress
from gasjax.calibrators.regressor_model import RegressorModel
from gasjax.calibrators.tuned import FittedTuned, Tuned
from gasjax.core.box import Box
from gasjax.core.estimate import Estimate
from gasjax.core.folds import Folds
from gasjax.core.log_axis import LogAxis
from gasjax.core.samples import Rows, Samples
from gasjax.laws.electrode import ElectrodeLaw
from gasjax.laws.linear import LinearLaw
from gasjax.laws.model import LawModel
from gasjax.laws.ndir import NDIRLaw
from gasjax.laws.semiconductor import LogLaw, PowerLaw
from gasjax.laws.temperature import Temperature
from gasjax.optimize.bayesian import Bayesian
from gasjax.optimize.descent import Adam, Backpropagation
from gasjax.optimize.least_squares import Solution, Solver
from gasjax.optimize.levenberg_marquardt import LevenbergMarquardt
from gasjax.optimize.search.driver import Found
from gasjax.optimize.search.genetic import Genetic
from gasjax.optimize.search.grid import Grid
from gasjax.optimize.search.space import Range
from gasjax.optimize.search.swarm import Swarm
from gasjax.optimize.training import Posterior, Training
from gasjax.preprocess.pca import PCA, FittedPCA
from gasjax.preprocess.scaling import SNV, FittedSNV, MinMax, Scaling, Standardize
from gasjax.preprocess.spectral import Absorbance, Bands, FittedAbsorbance, FittedBands
from gasjax.regressors.kernels import KernelFunction
from gasjax.regressors.local_linear.regressor import FittedLocalLinear, LocalLinear
from gasjax.regressors.local_linear.surface import Surface
from gasjax.regressors.mlp.committee import FittedMLP
from gasjax.regressors.mlp.network import Network
from gasjax.regressors.mlp.regressor import MLP
from gasjax.regressors.pls import PLS, FittedPLS
from gasjax.regressors.polynomial import FittedPolynomial, Polynomial
from gasjax.regressors.rbf.genetic import GeneticRBF
from gasjax.regressors.rbf.linear import RBF
from gasjax.regressors.rbf.network import FittedRBF, Units
from gasjax.regressors.svr import SVR, FittedSVR
from gasjax.selection.auto import Auto
from gasjax.selection.ensemble import FittedEnsemble
from gasjax.spectra.absorption import Absorption
from gasjax.spectra.cells import FixedStateCell, MeasuredCell
from gasjax.spectra.instrument import Instrument
from gasjax.spectra.lines import Lines
from gasjax.spectra.spectrometer import Spectrometer
from gasjax.storage.record import Record, RowDetails
from gasjax.transfer.corrected import DriftCorrected
from gasjax.uncertainty.conformal import HeldOutErrors
from gasjax.uncertainty.covariance import Covariance
from gasjax.uncertainty.domain import ApplicabilityDomain
from gasjax.uncertainty.variance_function import VarianceFunction


class Schema(NamedTuple):
    """How one class is stored. `attributes` maps each stored field to its Python attribute."""

    tag: str
    cls: type
    attributes: dict[str, str]


def _register(tag: str, cls: type, fields: str = "") -> Schema:
    names = (field.split("=") for field in fields.split())
    return Schema(tag, cls, {pair[0]: pair[-1] for pair in names})


_CALIBRATOR = "status condition_names"
_TRAINER = "max_steps patience history"
_SEARCH = "record population generations"
_SEMICONDUCTOR = "fixed baseline gain sensitivity ratio baseline_drift gain_drift"

SCHEMAS = (
    # Core and records
    _register("box", Box, "lower upper"),
    _register("estimate", Estimate, "value low high error status misfit"),
    _register(
        "row-details", RowDetails, "label_name labels concentrations held_out error_fractions notes"
    ),
    _register(
        "record",
        Record,
        "method row_count fold_description scores ranges notes candidates candidate_scores "
        "reference_misfit row_details",
    ),
    # Fitted calibrators and their parts
    _register("inversion-settings", InversionSettings, "weighted posterior damped tolerance"),
    _register(
        "fitted-invert",
        FittedInvert,
        f"{_CALIBRATOR} model noise variance_function limits condition_limits starts "
        "settings widening",
    ),
    _register("log-axis", LogAxis, "knee"),
    _register("log-model", LogModel, "model axis inverse"),
    _register("fitted-log-scale", FittedLogScale, f"{_CALIBRATOR} fitted axis"),
    _register("pipeline", Pipeline, "transforms regressor channels"),
    _register("fitted-regress", FittedRegress, f"{_CALIBRATOR} pipeline errors domain limits"),
    _register("regressor-model", RegressorModel, "regressor box local_slope"),
    _register("fitted-tuned", FittedTuned, f"{_CALIBRATOR} fitted found"),
    _register(
        "fitted-ensemble",
        FittedEnsemble,
        f"{_CALIBRATOR} members names weights widening forward_member",
    ),
    _register(
        "drift-corrected",
        DriftCorrected,
        f"{_CALIBRATOR} fitted reading_drift estimate_drift "
        "variance_factor count centre slope_variance",
    ),
    _register(
        "held-out-errors",
        HeldOutErrors,
        "variance_function magnitudes cumulative_weights deviation",
    ),
    _register("applicability-domain", ApplicabilityDomain, "centre covariance limit bounds"),
    _register(
        "covariance",
        Covariance,
        "deviation correlation precision factor shrinkage estimated_fraction redundancy dof",
    ),
    _register("variance-function", VarianceFunction, "origin span coefficients"),
    # Laws and spectra
    _register(
        "electrode-law",
        ElectrodeLaw,
        "fixed temperature ph species interferents charge_ratios standard slope drift floor "
        "cross_selectivity selectivity",
    ),
    _register("linear-law", LinearLaw, "fixed intercept slope drift"),
    _register("law-model", LawModel, "law root status"),
    _register(
        "ndir-law",
        NDIRLaw,
        "fixed temperature zero span absorptivity exponent zero_drift span_drift",
    ),
    _register("power-law", PowerLaw, f"{_SEMICONDUCTOR} exponent"),
    _register("log-law", LogLaw, _SEMICONDUCTOR),
    _register("temperature", Temperature, "column unit"),
    _register(
        "absorption",
        Absorption,
        "gases nearest nodes transforms start step points wing highest_atm",
    ),
    _register("steady-cell", FixedStateCell, "series"),
    _register("measured-cell", MeasuredCell, "absorption fixed measured"),
    _register("instrument", Instrument, "transfer neighbours weights"),
    _register(
        "lines",
        Lines,
        "name position log_strength lower_energy air_width self_width width_exponent air_shift "
        "isotopologue mass partition kelvin_range",
    ),
    _register(
        "spectrometer", Spectrometer, "cell instrument wavenumbers basis gases unit absorbance"
    ),
    # Fitted transforms and regressors
    _register("found", Found, "point fitness best mean tried"),
    _register("posterior", Posterior, "alpha beta gamma log_evidence root"),
    _register("training", Training, "weights mean_square steps stop history posterior"),
    _register("fitted-pca", FittedPCA, "scaling axes variances contributions loadings count"),
    _register("scaling", Scaling, "centre scale"),
    _register("fitted-snv", FittedSNV),
    _register("fitted-absorbance", FittedAbsorbance, "floor"),
    _register("fitted-bands", FittedBands, "weights"),
    _register("kernel-function", KernelFunction, "kind degree gamma offset"),
    _register(
        "fitted-local-linear",
        FittedLocalLinear,
        "box bandwidth x y weights mean trace fits_grid=can_tabulate",
    ),
    _register("surface", Surface, "box bandwidth values log_leverages slopes"),
    _register(
        "fitted-mlp",
        FittedMLP,
        "network inputs outputs training widths kept errors counts typical_spread by_precision",
    ),
    _register("network", Network, "sizes"),
    _register("fitted-pls", FittedPLS, "centre rotations mean loadings count components"),
    _register("fitted-polynomial", FittedPolynomial, "box coefficients root degree highest_degree"),
    _register("units", Units, "centres sharpness weights bias"),
    _register("fitted-rbf", FittedRBF, "inputs outputs units mean_leverage best mean"),
    _register(
        "fitted-svr",
        FittedSVR,
        "kernel inputs outputs centres coefficients bias steps converged support mean_leverage "
        "unexplained=omitted_trace_fraction",
    ),
    # Specs, which a user's own module may hold
    _register("invert", Invert, "model weighting estimator slope damped tolerance"),
    _register("log-scale", LogScale, "calibrator"),
    _register("regress", Regress, "regressor preprocessing"),
    _register("tuned", Tuned, "calibrator space search folds max_rows"),
    _register("folds", Folds, "labels blocks forward"),
    _register("samples", Samples, "concentrations responses conditions weights folds"),
    _register("rows", Rows, "x y weights folds"),
    _register("bayesian", Bayesian, f"{_TRAINER} priors tolerance"),
    _register("backpropagation", Backpropagation, f"{_TRAINER} learning_rate momentum"),
    _register("adam", Adam, f"{_TRAINER} learning_rate"),
    _register(
        "solver",
        Solver,
        "tolerance step_tolerance cost_floor leniency damping relief memory max_steps damped "
        "scaled last_step",
    ),
    _register("solution", Solution, "x cost curvature steps status"),
    _register("levenberg-marquardt", LevenbergMarquardt, f"{_TRAINER} tolerance"),
    _register("genetic", Genetic, f"{_SEARCH} crossover mutation operators"),
    _register("grid", Grid, _SEARCH),
    _register("range", Range, "lower upper log"),
    _register(
        "swarm", Swarm, f"{_SEARCH} inertia last_inertia cognitive social speed_limit mutation"
    ),
    _register("pca", PCA, "components matrix most"),
    _register("standardize", Standardize),
    _register("min-max", MinMax),
    _register("snv", SNV),
    _register("absorbance", Absorbance, "floor"),
    _register("bands", Bands, "weights"),
    _register("local-linear", LocalLinear, "bandwidth max_rows"),
    _register("mlp", MLP, "hidden trainer members joint pooling candidates"),
    _register("pls", PLS, "components"),
    _register("polynomial", Polynomial, "degree"),
    _register("genetic-rbf", GeneticRBF, "units search trainer"),
    _register("rbf", RBF, "centres given_centres spread smoothing"),
    _register("svr", SVR, "C gamma epsilon kernel degree offset scaled rank tolerance"),
    _register("auto", Auto, "methods log temperature"),
)
