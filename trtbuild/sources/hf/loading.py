"""Load the library's own model, which is also the reference."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from trtbuild.errors import Error, ModelError
from trtbuild.sources.hf import tasks
from trtbuild.sources.hf.processors import Processors
from trtbuild.sources.refusals import untrusted
from trtbuild.sources.request import SourceSpec, first_line


@dataclass(frozen=True, eq=False)
class Network:
    """`missing` are the parameters that the files lack, and that the library filled with random numbers."""

    module: Any
    config: Any
    task: str
    title: str
    processors: Processors
    missing: tuple[str, ...] = ()
    longest: int | None = None  # where the library itself cuts texts short


def network(request: SourceSpec) -> Network:
    return _network(request.token, request.kind, request.path, request.task, request.trust_code)


@functools.lru_cache(1)
def _network(token: str, kind: str, folder: Path, task: str | None, trust_code: bool) -> Network:
    transformers.logging.disable_progress_bar()
    processors = Processors(folder, trust_code)
    try:
        if kind == "sentence-transformers":
            return _sentences(processors)
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=trust_code)
        task, maker = tasks.choose(config, task)
        module, found = maker.from_pretrained(
            folder, dtype=torch.float32, trust_remote_code=trust_code, output_loading_info=True
        )
    except (Error, MemoryError):
        raise
    except Exception as error:
        if "trust_remote_code" in str(error) and not trust_code:
            raise untrusted(str(folder), ["its config.json names classes of its own"]) from error
        raise ModelError(
            f"transformers {transformers.__version__} cannot load the model in {folder}.",
            "Download or save it again; a new architecture needs a newer transformers.",
            details=[first_line(error)],
        ) from error
    missing = tuple(sorted(set(found["missing_keys"]) & dict(module.named_parameters()).keys()))
    return Network(
        module.eval(), module.config, task, f"transformers {transformers.__version__}", processors, missing
    )


def _sentences(processors: Processors) -> Network:
    import sentence_transformers as library

    module = library.SentenceTransformer(
        str(processors.folder),
        device="cpu",
        trust_remote_code=processors.trust_code,
        model_kwargs={"dtype": torch.float32},
    )
    title = f"sentence-transformers {library.__version__}"
    config = module[0].auto_model.config
    return Network(module.eval(), config, tasks.SENTENCES, title, processors, longest=module.max_seq_length)
