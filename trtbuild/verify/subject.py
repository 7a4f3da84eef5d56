"""What the `verify` stage is given. Importing this is light."""

from dataclasses import dataclass

from trtbuild import records
from trtbuild.artifacts import Origin, StoredGraph
from trtbuild.config import Config
from trtbuild.engine import Backend
from trtbuild.sources import Source

EARLIER_STAGES = "the stages before the build was stopped"  # what goes unchecked without the source


@dataclass(frozen=True)
class Subject:
    config: Config
    samples: str | None  # a hash of those under data.path
    source: Source | None  # None when finishing a build whose source is not on this machine
    source_kind: str
    origin: Origin
    origin_is_rewritten: bool  # as that of a stopped build may be
    wide: StoredGraph | None  # from before the precision stage, if that changed it
    final: StoredGraph
    rewriting: records.Rewrite
    caveats: list[str]  # rewriting's warnings
    accepted: records.Accepted
    precision: str
    is_from_a_cache: bool  # of calibration, whose samples are not at hand
    backend: Backend
    may_withdraw: bool  # a correction, which takes rewriting again
    encoder: StoredGraph | None = None  # the part that was built before this decoder
