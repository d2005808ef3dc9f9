"""A released import path: the terms of the paper's equations 7 to 9."""

from causpref_training.engine.losses import acyclicity as acyclicity
from causpref_training.engine.losses import bpr as bpr
from causpref_training.engine.losses import no_item_to_user as no_item_to_user
from causpref_training.engine.losses import no_root as no_root
from causpref_training.engine.losses import reconstruction as reconstruction
from causpref_training.engine.losses import sparsity as sparsity
from causpref_training.engine.losses import weight_decay as weight_decay
