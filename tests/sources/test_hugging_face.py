"""Tiny Hugging Face models with seeded weights, held against their own libraries."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from ruamel.yaml import YAML

import trtbuild
from tests.support.builds import outputs_of
from trtbuild import child, config, sources
from trtbuild.commands.starter import starter
from trtbuild.errors import ConfigError, MachineError, ModelError
from trtbuild.sources import hub

torch = pytest.importorskip("torch")
library = pytest.importorskip("transformers")
slow = pytest.mark.slow

WORDS = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "[MASK]",
    "the",
    "a",
    "cat",
    "dog",
    "sat",
    "ran",
    "on",
    "mat",
    "red",
    "old",
]
SENTENCES = [
    f"the {who} {did} on a {what} mat" for who in WORDS[7:9] for did in WORDS[9:11] for what in WORDS[-2:]
]
SMALL = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXT = {"vocab_size": len(WORDS), "max_position_embeddings": 64, "initializer_range": 0.3, **SMALL}


@pytest.fixture(autouse=True)
def one_child(monkeypatch):
    """Its imports take longer than these builds."""
    monkeypatch.setattr(child, "release", lambda role: None)


def saved(folder, head, kind, tokenizer=False, **settings):
    torch.manual_seed(0)
    model = getattr(library, f"AutoModel{head}").from_config(library.AutoConfig.for_model(kind, **settings))
    model.save_pretrained(folder / "model")
    if tokenizer:
        library.BertTokenizer(vocab={word: n for n, word in enumerate(WORDS)}).save_pretrained(
            folder / "model"
        )
    return model.eval()


def build(folder, until="verify", **settings):
    return trtbuild.build({"model": str(folder / "model"), **settings}, folder / "out", until=until)


def sentences(folder):
    (folder / "texts.txt").write_text("\n".join(SENTENCES))
    return str(folder / "texts.txt")


def identified(path, **model):
    return sources.identify(config.load({"model": {"path": str(path), **model}}).config.model)


def test_a_sentence_model_gives_its_librarys_embeddings(tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    saved(tmp_path / "base", "", "bert", tokenizer=True, **TEXT)
    model = SentenceTransformer(
        modules=[modules.Transformer(str(tmp_path / "base/model")), modules.Pooling(16), modules.Normalize()]
    )
    model.save(str(tmp_path / "model"))
    result = build(
        tmp_path, data=sentences(tmp_path), precision="fp16", verify={"metric": "retrieval", "max_drop": 0.2}
    )
    assert result.report["stages"]["verify"]["reference"].startswith("sentence-transformers")
    texts = ["the cat", SENTENCES[0]]
    tokens = library.AutoTokenizer.from_pretrained(tmp_path / "out")(texts, padding=True, return_tensors="np")
    got = outputs_of(result, input_ids=tokens["input_ids"], attention_mask=tokens["attention_mask"])[0]
    np.testing.assert_allclose(got, model.encode(texts), atol=5e-3)


def test_a_decoder_follows_generate_also_in_a_batch_that_is_padded_on_the_left(tmp_path):
    model = saved(tmp_path, "ForCausalLM", "mistral", True, sliding_window=6, num_key_value_heads=1, **TEXT)
    result = build(
        tmp_path,
        "engine",
        dims={"sequence": [1, 4, 16]},
        data=sentences(tmp_path),
        verify={"metric": "perplexity"},
    )
    record = result.report["stages"]["verify"]["generation"]
    assert record["same"] == record["tokens"] > 100
    tokens, mask = np.array([[0, 0, 5, 7], [6, 8, 9, 11]]), np.array([[0, 0, 1, 1], [1, 1, 1, 1]])
    empty = {f"past_key_values.0.{side}": np.zeros((2, 1, 0, 8), np.float32) for side in ("key", "value")}
    logits = outputs_of(result, input_ids=tokens, attention_mask=mask, **empty)[0]
    np.testing.assert_allclose(logits[0, 2:], model(torch.tensor([[5, 7]])).logits[0].detach(), atol=1e-4)


def test_an_encoder_and_a_decoder_go_into_one_folder_and_are_verified_together(tmp_path):
    sizes = {
        "d_model": 16,
        "d_kv": 8,
        "d_ff": 24,
        "num_layers": 1,
        "num_heads": 2,
        "decoder_start_token_id": 0,
    }
    saved(tmp_path, "ForSeq2SeqLM", "t5", tokenizer=True, vocab_size=len(WORDS), **sizes)
    result = build(tmp_path, dims={"batch": 1, "sequence": [1, 8, 24], "past": [0, 4, 9]})
    assert [part.onnx.parent for part in result.parts.values()] == [
        tmp_path / "out/encoder",
        tmp_path / "out/decoder",
    ]
    assert result.report["stages"]["verify"]["generation"] == {
        "prompts": 5,
        "tokens": 50,
        "same": 50,
        "with_encoder": True,
    }
    assert result.report["profiles"][1]["encoder_hidden_states"]["max"] == [1, 24, 16]
    assert trtbuild.build(tmp_path / "out/decoder", until="engine").engine.is_file()
    assert (tmp_path / "out/decoder/tokenizer.json").is_file()


def test_the_image_processor_fills_in_preprocess(tmp_path):
    model = saved(
        tmp_path,
        "ForImageClassification",
        "vit",
        image_size=16,
        patch_size=8,
        id2label={0: "a", 1: "b"},
        **SMALL,
    )
    processor = library.BitImageProcessor(size={"shortest_edge": 20}, crop_size={"height": 16, "width": 16})
    processor.save_pretrained(tmp_path / "model")
    result = build(tmp_path, preprocess=True, dims={"height": 30, "width": 40})
    assert result.report["config"]["preprocess"]["crop_from"] == 20
    frame = np.asarray(
        Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)).resize((40, 30))
    )
    wanted = model(**processor(frame, return_tensors="pt")).logits.detach()
    np.testing.assert_allclose(outputs_of(result, pixel_values=frame[None])[0], wanted, atol=2e-3)


@slow
def test_sound_is_read_by_the_models_own_extractor(tmp_path):
    import soundfile

    layers = {
        "conv_dim": [8, 8],
        "conv_stride": [5, 4],
        "conv_kernel": [10, 8],
        "num_conv_pos_embedding_groups": 2,
    }
    saved(tmp_path, "ForCTC", "wav2vec2", **layers, **SMALL)
    library.Wav2Vec2FeatureExtractor().save_pretrained(tmp_path / "model")
    soundfile.write(tmp_path / "stereo.wav", np.random.default_rng(0).normal(0, 0.1, (4410, 2)), 44100)
    result = build(tmp_path, dims={"samples": [400, 1000, 3000]}, data=str(tmp_path / "stereo.wav"))
    assert result.report["stages"]["shapes"]["proved"]
    assert "001 stereo.wav.npz" in result.report["stages"]["verify"]["samples"]


@slow
def test_a_cache_that_is_not_keys_and_values_is_left_out(tmp_path):
    saved(
        tmp_path,
        "ForCausalLM",
        "openai-gpt",
        **{key: TEXT[key] for key in TEXT if key != "intermediate_size"},
    )
    result = build(tmp_path)
    assert [each["name"] for each in result.report["inputs"]] == ["input_ids", "attention_mask"]
    assert "so the engine has none" in result.report["warnings"][0]


@slow
def test_a_repositorys_own_onnx_file_gets_its_tokenizer(tmp_path):
    settings = {"model": "hf://Xenova/all-MiniLM-L6-v2", "dims": {"batch": 1, "sequence": [1, 8, 32]}}
    result = trtbuild.build(settings | {"data": sentences(tmp_path)}, tmp_path / "out", until="verify")
    assert (result.report["source"]["kind"], len(result.report["source"]["revision"])) == ("onnx", 40)
    assert result.report["config"]["model"]["path"] == settings["model"]


@slow
def test_minilm_equals_sentence_transformers(tmp_path):
    from sentence_transformers import SentenceTransformer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    result = trtbuild.build(
        {"model": f"hf://{name}@main", "dims": {"sequence": [1, 16, 64]}}, tmp_path / "out", until="verify"
    )
    texts = ["Engines are built once.", "A longer sentence, so that the first one is padded."]
    tokens = library.AutoTokenizer.from_pretrained(tmp_path / "out")(texts, padding=True, return_tensors="np")
    got = outputs_of(result, input_ids=tokens["input_ids"], attention_mask=tokens["attention_mask"])[0]
    np.testing.assert_allclose(got, SentenceTransformer(name).encode(texts), atol=1e-5)


def test_init_reads_the_sizes_from_the_model(tmp_path):
    saved(tmp_path, "ForMaskedLM", "roberta", **TEXT)
    written = YAML(typ="safe").load(starter(tmp_path / "model").text)
    assert written["dims"] == {
        "batch": [1, 1, 8],
        "sequence": [1, 62, 62],
    }  # it keeps two positions for itself


@pytest.mark.parametrize(
    ("model", "kind", "message"),
    [
        ({"task": "text-classification"}, ModelError, "its results would be random"),
        ({"task": "object-detection"}, ConfigError, "has no class for object-detection"),
        ({"part": "encoder"}, ConfigError, "does not have an encoder and a decoder"),
    ],
)
def test_a_task_that_the_model_is_not_for_is_refused(tmp_path, model, kind, message):
    saved(tmp_path, "", "bert", **TEXT)
    with pytest.raises(kind, match=message):
        build(tmp_path, model={"path": str(tmp_path / "model"), **model})


def test_code_in_the_repository_runs_only_with_trust_code(tmp_path, monkeypatch):
    saved(tmp_path, "", "bert", **TEXT)
    (tmp_path / "model/own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    settings = json.loads((tmp_path / "model/config.json").read_text())
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (tmp_path / "model/config.json").write_text(json.dumps(settings | own))
    with pytest.raises(ModelError, match="would run code"):
        build(tmp_path)
    (tmp_path / "model/modules.json").write_text('[{"type": "own.Module", "path": ""}]')
    with pytest.raises(ModelError, match="would run code"):
        build(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_no_file_of_the_users_is_overwritten(tmp_path):
    saved(tmp_path, "", "bert", **TEXT)
    with pytest.raises(ConfigError, match=r"would overwrite config\.json"):
        trtbuild.build(tmp_path / "model", tmp_path / "model")
    (tmp_path / "model/model.safetensors").unlink()
    with pytest.raises(ModelError, match="no weights"):
        identified(tmp_path / "model")


def test_an_address_is_fetched_at_its_revision(tmp_path, monkeypatch):
    saved(tmp_path, "", "bert", **TEXT)
    snapshot, asked = shutil.move(tmp_path / "model", tmp_path / "0123abc"), []

    def download(repository, revision, allow_patterns, ignore_patterns):
        asked.append((repository, revision, "*.py" in allow_patterns))
        return snapshot

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    source = identified("hf://some/model.v2@refs/pr/3")
    assert (source.kind, source.revision) == ("transformers", "0123abc")
    assert asked == [("some/model.v2", "refs/pr/3", False), ("some/model.v2", "0123abc", False)]
    assert config.load({"model": "hf://some/model.v2@main"}).name == "model.v2"
    with pytest.raises(ConfigError, match="not the address of a model"):
        identified("hf://model")
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: 1 / 0)
    with pytest.raises(MachineError, match="cannot be fetched"):
        identified("hf://some/model")


@pytest.mark.parametrize("head", ["ForSeq2SeqLM", "ForSpeechSeq2Seq"])
def test_every_class_that_generates_after_an_encoder_is_known_by_its_name(head):
    from trtbuild.sources.hf import tasks

    names = [name for each in tasks.class_names(head).values() for name in each]
    assert [name for name in names if not hub._GENERATES.search(name)] == []
