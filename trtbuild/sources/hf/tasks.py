"""What a model is for, by the tables that transformers keeps of its classes."""

from dataclasses import dataclass
from typing import Any

import transformers

from trtbuild.errors import ConfigError


@dataclass(frozen=True)
class Task:
    """Of `outputs`, the first is needed. `heads` end the names of the library's automatic classes."""

    heads: tuple[str, ...]
    outputs: tuple[str, ...] = ("logits",)


FEATURES, SENTENCES, GENERATION = "feature-extraction", "sentence-similarity", "text-generation"
# A class that is in several tables gets the earliest.
TASKS = {
    "text2text-generation": Task(("ForSeq2SeqLM",)),
    "automatic-speech-recognition": Task(("ForCTC", "ForSpeechSeq2Seq")),
    "image-to-text": Task(("ForImageTextToText",)),
    "fill-mask": Task(("ForMaskedLM",)),
    GENERATION: Task(("ForCausalLM",)),
    "text-classification": Task(("ForSequenceClassification",)),
    "token-classification": Task(("ForTokenClassification",)),
    "question-answering": Task(("ForQuestionAnswering",), ("start_logits", "end_logits")),
    "image-classification": Task(("ForImageClassification",)),
    "object-detection": Task(("ForObjectDetection",), ("logits", "pred_boxes")),
    "semantic-segmentation": Task(("ForSemanticSegmentation",)),
    "depth-estimation": Task(("ForDepthEstimation",), ("predicted_depth",)),
    "audio-classification": Task(("ForAudioClassification",)),
    FEATURES: Task(("",), ("last_hidden_state", "pooler_output")),
    SENTENCES: Task((), ("sentence_embedding", "token_embeddings")),
}


def automatic(head: str) -> Any:
    return getattr(transformers, f"AutoModel{head}")


def class_names(head: str) -> dict[str, tuple[str, ...]]:
    """By the type of model."""
    table = automatic(head)._model_mapping._model_mapping
    return {kind: (names,) if isinstance(names, str) else tuple(names) for kind, names in table.items()}


def choose(config: Any, asked: str | None) -> tuple[str, Any]:
    """The task, and the class that loads the model for it."""
    own, remote = set(config.architectures or ()), getattr(config, "auto_map", None) or {}
    possible, saved_as = [], []
    for task, head in ((task, head) for task, each in TASKS.items() for head in each.heads):
        names = set(class_names(head).get(config.model_type, ()))
        names |= {str(remote[key]).rpartition(".")[2] for key in remote if key == f"AutoModel{head}"}
        possible += [(task, head)] if names else []
        saved_as += [(task, head)] if names & own else []
    if config.model_type == "timm_wrapper" and not asked:
        asked = "image-classification" if config.num_labels else FEATURES
    chosen = [each for each in saved_as + possible if each[0] == asked] if asked else saved_as
    if not chosen:
        tasks = ", ".join(dict.fromkeys(task for task, _ in possible))
        what = (
            f"has no class for {asked}"
            if asked
            else f"was saved as {', '.join(own) or 'no class'}, which has no task here"
        )
        raise ConfigError(
            f"This {config.model_type} model {what}.",
            f"Set model.task to one of: {tasks}." if tasks else "Wrap it in a torch module, and give that.",
            key=("model", "task"),
        )
    return chosen[0][0], automatic(chosen[0][1])
