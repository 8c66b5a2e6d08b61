"""`hf:` models. These are small random ones in local folders, but for the test marked `hub`."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from huggingface_hub import errors
from support import QUICK, Quiet, listed, refusal, xbench

from xbench.envs import additions
from xbench.errors import UsageError
from xbench.importers import hub
from xbench.measure.agreement import UNCHECKED
from xbench.results import files

SAVE_MODELS = """
import transformers as t

sizes = dict(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
heads = dict(encoder_attention_heads=2, decoder_attention_heads=2)
tokens = dict(vocab_size=50, pad_token_id=0, bos_token_id=1, eos_token_id=2)
models = {
    "encoder": t.BertForMaskedLM(t.BertConfig(max_position_embeddings=32, **sizes, **tokens)),
    "causal": t.GPT2LMHeadModel(t.GPT2Config(n_embd=16, n_layer=1, n_head=2, **tokens)),
    "vision": t.ViTForImageClassification(t.ViTConfig(image_size=32, **sizes)),
    "speech": t.WhisperForConditionalGeneration(t.WhisperConfig(
        d_model=16, max_source_positions=10, decoder_start_token_id=1, **heads, **tokens
    )),
}
for name, model in models.items():
    model.save_pretrained(name)
"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    added = additions.add(sys.executable, ["transformers"], Quiet(), may_install=True)
    variables = os.environ | {"PYTHONPATH": str(added.folder or "")}
    subprocess.run([sys.executable, "-c", SAVE_MODELS], cwd=folder, env=variables, check=True)
    return folder


def test_an_encoder_is_swept_exported_and_checked(saved):
    command = f"model hf:{saved}/encoder --batch 2 --dim sequence=8,64 {QUICK} --save a.json"
    outcome = xbench(f"{command} --format csv")
    assert outcome.column("status") == ["ok", "ok", "failed", "failed"]
    assert UNCHECKED not in outcome.text and "32 positions" in outcome.rows[2]["note"]
    document = files.read("a.json")
    assert list(document.targets[0].packages) == ["transformers"]
    for fact in ("input_ids 2x8 int64", "Outputs: 2x8x16", "BertModel"):
        assert fact in " ".join(document.notes)


def test_each_kind_of_model_gets_inputs_that_suit_it(saved):
    folders = " ".join(f"{saved}/{name}" for name in ("causal", "vision", "speech"))
    outcome = xbench(f"run {folders} -b torch --op gelu,tanh,add --dry-run --format csv")
    shapes = {(Path(row["listing"]).name, row["shape"]) for row in outcome.rows}
    assert shapes >= {("causal", "1x128x16"), ("vision", "1x5x16"), ("speech", "1x10x16")}
    assert outcome.text.count("without generating") == 2


def folder_with(config, *names):
    Path("model").mkdir()
    Path("model/config.json").write_text(json.dumps({"model_type": "bert"} | config))
    for name in names:
        Path("model", name).write_text("open('ran', 'w')")


@pytest.mark.parametrize(
    ("config", "weights", "cause"),
    [
        ({}, "pytorch_model.bin", "pickle"),
        ({"transformers_weights": "adapter_model.bin"}, "adapter_model.bin", "pickle"),
        ({"text_config": {"_attn_implementation": "someone/kernel"}}, "model.safetensors", "code"),
        (
            {"auto_map": {"AutoModel": "own.Net"}, "architectures": ["Net"]},
            "model.safetensors",
            "code",
        ),
    ],
)
def test_a_model_that_needs_code_or_a_pickle_is_refused(config, weights, cause):
    folder_with(config, weights, "own.py")
    assert cause in refusal(f"model model {QUICK}")
    assert not Path("ran").exists()


def answered(kind, status):
    return kind("refused", response=SimpleNamespace(status_code=status, headers={}, request=None))


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (answered(errors.GatedRepoError, 401), "gated"),
        (answered(errors.RepositoryNotFoundError, 401), "no such model"),
        (answered(errors.RevisionNotFoundError, 404), "no such revision"),
        (errors.LocalEntryNotFoundError("offline"), "cannot be reached"),
    ],
)
def test_a_refusal_of_the_hub_is_one_sentence(error, cause, monkeypatch):
    def download(*_, **__):
        raise error

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    message = refusal("model hf:owner/name")
    assert cause in message and ". " not in message


@pytest.mark.parametrize(
    ("name", "asked"),
    [
        ("hf:a/b", ("a/b", None)),
        ("hf:a/b@refs/pr/1", ("a/b", "refs/pr/1")),
        ("hf:a/b@v1/onnx/c.onnx", ("a/b", "v1")),
        ("hf:a/b/onnx/c.onnx@v1", ("a/b", "v1")),
    ],
)
def test_a_name_gives_the_repository_and_the_revision(name, asked, monkeypatch):
    calls = []

    def download(repository, revision, **_):
        calls.append((repository, revision))
        return "empty"

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    refusal(f"model {name}")
    assert calls == [asked]


@pytest.mark.hub
def test_an_onnx_file_of_the_hub_runs_and_its_revision_is_saved():
    name = "hf:Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx"
    try:
        hub.onnx_file(name)
    except UsageError as error:
        pytest.skip(str(error))
    [row] = xbench(f"model {name} -b onnxruntime {QUICK} --format csv").rows
    assert (row["status"], len(row["revision"])) == ("ok", 40)
    assert listed(f"model {name} --dim sequence_length=8")[0]["sequence_length"] == "8"
