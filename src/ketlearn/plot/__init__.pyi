from .canvas import axes as axes
from .classification import confusion_matrix as confusion_matrix
from .classification import roc_curve as roc_curve
from .curves import learning_curve as learning_curve
from .curves import loss_curve as loss_curve
from .curves import validation_curve as validation_curve
from .plane import data as data
from .plane import decision_regions as decision_regions
