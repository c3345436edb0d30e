"""The plugin inside the libraries that teams use ONNX Runtime through, as the docs show it."""

import numpy as np
import pytest
from plugin_sessions import assert_close, options_with, placement, plugin, profile

TEXTS = ["A kiln fires clay.", "Compilers turn programs into machine code, and do so overnight."]


@pytest.fixture
def store(tmp_path_factory):
    return str(tmp_path_factory.getbasetemp() / "store")


def test_sentence_transformers(store, tmp_path):
    from sentence_transformers import SentenceTransformer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    keywords = {"provider": plugin.register(), "provider_options": {"store": store}}
    keywords["session_options"] = profile(options_with(), tmp_path)
    model = SentenceTransformer(name, backend="onnx", model_kwargs=keywords)
    for texts in (TEXTS, TEXTS[:1]):
        assert_close(model.encode(texts), SentenceTransformer(name).encode(texts))
    assert placement(model[0].auto_model.session) == ["Kiln"]


def test_optimum_generates_with_an_encoder_and_a_decoder(store, tmp_path):
    from optimum.onnxruntime import ORTModelForSeq2SeqLM
    from transformers import AutoTokenizer

    name = "google-t5/t5-small"
    plain = ORTModelForSeq2SeqLM.from_pretrained(name, export=True)
    plain.save_pretrained(tmp_path)
    model = ORTModelForSeq2SeqLM.from_pretrained(
        tmp_path,
        provider=plugin.register(),
        provider_options={"store": store},
        session_options=options_with({"session.disable_cpu_ep_fallback": "1"}),
    )
    prompts = [f"translate English to German: {text}" for text in TEXTS]
    inputs = AutoTokenizer.from_pretrained(name)(prompts, padding=True, return_tensors="pt")
    assert model.generate(**inputs).tolist() == plain.generate(**inputs).tolist()
    assert model.encoder.session.get_providers()[0] == plugin.PROVIDER


def test_rapidocr(store, tmp_path, monkeypatch):
    import rapidocr
    from PIL import Image, ImageDraw

    image = Image.new("RGB", (620, 150), "white")
    lines = ["Invoice 2026-118", "Total due: 437.50"]
    ImageDraw.Draw(image).text((20, 20), "\n".join(lines), "black", font_size=40, spacing=25)
    expected, sessions = rapidocr.RapidOCR()(image), []

    def make(path, sess_options, **keywords):
        (folder := tmp_path / str(len(sessions))).mkdir()
        options = profile(sess_options, folder)
        sessions.append(plugin.InferenceSession(path, options, store=store, **keywords))
        return sessions[-1]

    # RapidOCR has been imported here, so the class is replaced where it has taken it to.
    monkeypatch.setattr("rapidocr.inference_engine.onnxruntime.main.InferenceSession", make)
    result = rapidocr.RapidOCR()(image)
    assert list(result.txts) == list(expected.txts) == lines
    np.testing.assert_allclose(result.boxes, expected.boxes, atol=1)
    np.testing.assert_allclose(result.scores, expected.scores, atol=1e-3)
    assert [placement(session) for session in sessions] == [["Kiln"]] * 3
