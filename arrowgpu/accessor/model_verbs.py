"""The verbs that fit a model to the rows of a frame or a series."""

from arrowgpu.accessor.verbs import Verbs


class ModelVerbs(Verbs):
    __slots__ = ()
