"""Pure kernels that every evaluation shares."""

from jaxsec.core.ascent import AscentInfo, ascend
from jaxsec.core.cpu.fastpath import fast_gradients
from jaxsec.core.cpu.rewriting import in_bfloat16
from jaxsec.core.descent import DescentInfo, Training, descend, shuffled_batches
from jaxsec.core.learner import Learner, Model, Problem, Rows, fit, prepare
from jaxsec.core.mapping import device_mesh, map_points
from jaxsec.core.network import Network
from jaxsec.core.newton import minimize
from jaxsec.core.optimizers import decaying_sign, normalized_momentum
from jaxsec.core.points import PointSearch
from jaxsec.core.projections import project_box, project_l2_ball, project_linf_ball, project_simplex
from jaxsec.core.solve import SolveInfo, solve
from jaxsec.core.status import Status
from jaxsec.core.trainee import Trainee

__all__ = [
    "AscentInfo",
    "DescentInfo",
    "Learner",
    "Model",
    "Network",
    "PointSearch",
    "Problem",
    "Rows",
    "SolveInfo",
    "Status",
    "Trainee",
    "Training",
    "ascend",
    "decaying_sign",
    "descend",
    "device_mesh",
    "fast_gradients",
    "fit",
    "in_bfloat16",
    "map_points",
    "minimize",
    "normalized_momentum",
    "prepare",
    "project_box",
    "project_l2_ball",
    "project_linf_ball",
    "project_simplex",
    "shuffled_batches",
    "solve",
]
