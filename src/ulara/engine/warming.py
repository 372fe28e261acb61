"""Compiling the kernels ahead of time, so that no request waits for the compiler."""

from functools import cache

from ulara.engine.local import LocalEngine
from ulara.fusion import methods
from ulara.fusion.batch import Batch
from ulara.fusion.fuser import Fuser
from ulara.fusion.weights import Weights
from ulara.schemas.messages import Message, Ranking
from ulara.schemas.settings import DEFAULT_METHOD, Settings

_LISTS = [Ranking(ranker, ["0", "1"], [1.0, 0.0]) for ranker in "abc"]


@cache
def compile_fusing() -> None:
    """Get ready to fuse with any method. The default one uses every fusing kernel."""
    settings = Settings()
    fuser = Fuser(methods.build(DEFAULT_METHOD), Weights({}, spreads={"a": 0.0}), len(_LISTS))
    fuser.decoded(Batch(settings).one(_LISTS), None)


@cache
def compile_learning() -> None:
    """Get ready to learn, and to fuse."""
    compile_fusing()
    engine = LocalEngine(Settings())
    engine.learn(engine.partition.intake.admit([Message("0", _LISTS)], [0]), [0])
