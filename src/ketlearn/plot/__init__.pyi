from .canvas import axes as axes
