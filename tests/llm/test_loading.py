"""Sessions, saving, the cache of compiled models, and what is refused."""

import json
import pickle
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import baton
import baton.llm
from baton.llm import compiling, model
from tests.llm.checkpoints import TOKENS, assert_near, logits_of, save_folder, save_gguf, seeded_model


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A GGUF file, a folder with the same weights, and their logits."""
    folder, source = tmp_path_factory.mktemp("llama"), seeded_model("llama", tie_word_embeddings=True)
    path = save_gguf(source, folder / "m.gguf", "Q4_0")
    return path, save_folder(source, folder / "original"), logits_of(source, TOKENS)


@pytest.fixture(scope="module")
def llm(files):
    return baton.llm.load(files[0])


def test_a_prompt_longer_than_a_chunk_gives_every_tokens_logits(llm, files):
    assert_near(llm.session().feed(TOKENS, all_logits=True), files[2])
    assert_near(llm.session().feed(TOKENS.tolist()), files[2][-1])


def test_int8_activations_and_a_narrow_cache_stay_close(files):
    session = baton.llm.load(files[0], precision="int8").session()
    assert_near(session.feed(TOKENS[:99], all_logits=True), files[2][:99], 0.05)
    assert_near(session.feed(TOKENS[99:100]), files[2][99], 0.05)


def test_truncating_forgets_only_the_later_tokens(llm, files):
    session = llm.session()
    session.feed([*TOKENS[:7], 1, 2, 3])
    session.truncate(7)
    assert_near(session.feed(TOKENS[7:9]), files[2][8])
    assert session.tokens == tuple(TOKENS[:9])
    with pytest.raises(baton.InputError, match="has 9 tokens, so it cannot keep 10"):
        session.truncate(10)


@pytest.mark.parametrize(
    ("tokens", "message"),
    [
        ([3, 256], "token 256 is outside the vocabulary"),
        ([-1], "token -1 is outside the vocabulary"),
        ([0] * 318, "321 tokens are more than the model's context of 320"),
        ([], "one or more token ids"),
        ([1.5], "token ids"),
        ([[1], [2, 3]], "token ids"),
        ("Hello", "turns a text into tokens"),
    ],
)
def test_bad_tokens_are_refused_and_change_nothing(llm, files, tokens, message):
    (session := llm.session()).feed(TOKENS[:3])
    with pytest.raises(baton.InputError, match=message):
        session.feed(tokens)
    assert_near(session.feed(TOKENS[3:4]), files[2][3])


def test_ctrl_c_between_chunks_undoes_the_whole_call(llm, files, monkeypatch):
    (session := llm.session()).feed(TOKENS[:3])
    step = model._step

    def interrupted(cache, tokens, *rest):
        logits = step(cache, tokens, *rest)
        if len(tokens) < 256:
            raise KeyboardInterrupt
        return logits

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(model, "_step", interrupted)
        session.feed([5] * 270)
    assert_near(session.feed(TOKENS[3:4]), files[2][3])


def test_a_saved_model_has_its_tokenizer_and_takes_no_compiler_options(llm, files, tmp_path):
    llm.save(path := tmp_path / "m.baton")
    again = baton.llm.load(path, threads=1)
    assert (again.text, again.context) == (llm.text, 320)
    assert_near(again.session().feed(TOKENS[:9]), files[2][8])
    with pytest.raises(baton.BatonError, match="cannot take the option precision"):
        baton.llm.load(path, precision="int8")
    with pytest.raises(baton.BatonError, match=r"m\.gguf"):
        llm.save(files[0])
    llm.model.save(path)
    with pytest.raises(baton.FormatError, match="no language model"):
        baton.llm.load(path)


def test_a_model_is_compiled_again_only_if_its_file_changes_or_its_entry_is_damaged(
    llm, files, tmp_path, monkeypatch
):
    monkeypatch.setenv("BATON_CACHE_DIR", str(tmp_path))
    compiled, path = [], shutil.copy(files[0], tmp_path)

    def count(*_):
        compiled.append(1)
        return llm.model, llm._description

    def compilations(**options):
        compiled.clear()
        assert_near(baton.llm.load(path, **options).session().feed(TOKENS[:2]), files[2][1])
        return len(compiled)

    monkeypatch.setattr(compiling, "compile_checkpoint", count)
    assert [compilations(), compilations(weights=None)] == [1, 0]
    (entry,) = (tmp_path / "models").iterdir()
    entry.write_bytes(entry.read_bytes()[:-999])
    assert [compilations(), compilations(), compilations(precision="int8")] == [1, 0, 1]
    shutil.copy2(files[0], path)
    assert [compilations(), compilations()] == [1, 0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "mamba"}, "architecture 'mamba'"),
        ({"rope_parameters": {"rope_type": "spiral"}}, "rotary scaling 'spiral'"),
        ({"hidden_act": "relu2"}, "activation 'relu2'"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config"),
        ({"hidden_size": "64"}, "hidden_size in .* must be a whole number"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers in .* from 1 to 1024"),
        ({"num_hidden_layers": 3}, "no tensor for blk.2"),
        ({"num_hidden_layers": 1}, "tensor model.layers.1.* no use for"),
        ({"intermediate_size": 32}, r"gate_proj.weight .* \[96, 64\], but .* \[32, 64\]"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused_by_name(files, tmp_path, change, message):
    path = shutil.copytree(files[1], tmp_path / "m") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises((baton.FormatError, baton.UnsupportedError), match=message):
        baton.llm.load(path.parent)


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_truncated_or_missing_file_of_a_folder_is_named(files, tmp_path, name):
    path = shutil.copytree(files[1], tmp_path / "m") / name
    for damage in (lambda: path.write_bytes(path.read_bytes()[:-20]), path.unlink):
        damage()
        with pytest.raises(baton.FormatError, match=name):
            baton.llm.load(path.parent)


def test_an_unknown_tensor_type_is_named(files, tmp_path):
    path = shutil.copytree(files[1], tmp_path / "m") / "model.safetensors"
    save_file({name: x.astype(np.int8) for name, x in load_file(path).items()}, path)
    with pytest.raises(baton.UnsupportedError, match=r"embed_tokens\.weight has the type I8"):
        baton.llm.load(path.parent)
    with pytest.raises(baton.UnsupportedError, match=r"token_embd\.weight has the type MXFP4"):
        baton.llm.load(save_gguf(seeded_model("llama"), tmp_path / "m.gguf", "MXFP4"))


@pytest.mark.parametrize("length", [0, 6, 500, 5000, -100])
def test_a_truncated_gguf_file_is_refused(files, tmp_path, length):
    (path := tmp_path / "m.gguf").write_bytes(files[0].read_bytes()[:length])
    with pytest.raises(baton.FormatError, match=r"m\.gguf is (truncated|neither)"):
        baton.llm.load(path)


@pytest.mark.parametrize("path", ["elsewhere/m.gguf", "models/llama", "models/llama/m.gguf"])
def test_a_missing_file_is_not_looked_for_on_the_hub(path, tmp_path, monkeypatch):
    (tmp_path / "models").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.snapshot_download", None)
    with pytest.raises(baton.FormatError, match=f"there is no file or folder {path}"):
        baton.llm.load(path)


def test_a_pickled_model_gives_the_same_logits_and_tokens(llm, files):
    tokens, twin = llm.text.encode("Hello"), pickle.loads(pickle.dumps(llm))
    assert_near(twin.session().feed(TOKENS[:5]), files[2][4])
    assert twin.text.encode("Hello") == tokens
