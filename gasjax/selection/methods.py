"""The calibrators that have a name."""

from collections.abc import Callable

from gasjax.calibrators.invert import Invert
from gasjax.calibrators.log_scale import LogScale
from gasjax.calibrators.regress import Regress
from gasjax.calibrators.tuned import Tuned
from gasjax.core.calibrator import AbstractCalibrator
from gasjax.laws.electrode import ElectrodeLaw
from gasjax.laws.linear import LinearLaw
from gasjax.laws.ndir import NDIRLaw
from gasjax.laws.semiconductor import LogLaw, PowerLaw
from gasjax.optimize.levenberg_marquardt import LevenbergMarquardt
from gasjax.preprocess.pca import PCA
from gasjax.regressors.local_linear.regressor import LocalLinear
from gasjax.regressors.mlp.regressor import MLP
from gasjax.regressors.pls import PLS
from gasjax.regressors.polynomial import Polynomial
from gasjax.regressors.rbf import RBF, GeneticRBF
from gasjax.regressors.svr import SVR

NAMED_METHODS: dict[str, Callable[[], AbstractCalibrator]] = {
    "linear": lambda: Invert(LinearLaw()),
    "polynomial": lambda: Regress(Polynomial()),
    "pls": lambda: Regress(PLS()),
    "power-law": lambda: Invert(PowerLaw()),
    "log-law": lambda: Invert(LogLaw()),
    "local-linear": lambda: Invert(LocalLinear()),
    "local-linear-posterior": lambda: Invert(LocalLinear(), estimator="posterior"),
    "ndir": lambda: Invert(NDIRLaw()),
    "mlp": lambda: Regress(MLP(trainer=LevenbergMarquardt())),
    "pca-mlp": lambda: Regress(MLP(pooling="precision"), (PCA(),)),
    "bayesian-mlp": lambda: Regress(MLP()),
    "electrode": lambda: LogScale(Invert(ElectrodeLaw())),
    "rbf": lambda: Regress(RBF(), (PCA(),)),
    "ga-rbf": lambda: Regress(GeneticRBF(), (PCA(),)),
    "svr": lambda: Tuned(Regress(SVR()), SVR.space()),
}
