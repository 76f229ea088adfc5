"""Testing passes and executors: well-known networks, seeded random programs, and test files."""

from workbench.inputs import random_inputs
from workbench.testing import inception_v3, lstm, mlp, mobilenet, resnet, transformer
from workbench.testing.pass_files import check_pass_file
from workbench.testing.passes import run_infer_type, run_opt_pass
from workbench.testing.programs import FEATURES, random_program
from workbench.testing.workload import create_workload, with_weights

__all__ = [
    "FEATURES",
    "check_pass_file",
    "create_workload",
    "inception_v3",
    "lstm",
    "mlp",
    "mobilenet",
    "random_inputs",
    "random_program",
    "resnet",
    "run_infer_type",
    "run_opt_pass",
    "transformer",
    "with_weights",
]
