"""Every type of recogniser, from `prepare` through `Collator` to the model's own `generate`."""

import itertools
import pickle
import re

import numpy as np
import pytest
import soundfile
from recognisers import TEXTS, auto_class, clip, save_recogniser, write_clips
from support import load, needs, sample_records, script, write_jsonl

import hfspeech
from hfspeech import Collator
from hfspeech.models import eight_bits
from hfspeech.models.catalogue import FAMILIES, load_family, load_to_run
from hfspeech.models.ctc import CtcEncoder
from hfspeech.models.recognition import RecognitionFamily
from hfspeech.segmenting.aligner_models import load_aligner

pytestmark = pytest.mark.slow

TYPES = [name for family in FAMILIES if issubclass(family, RecognitionFamily) for name in family.model_types]
CTC_TYPES = [name for family in FAMILIES if issubclass(family, CtcEncoder) for name in family.model_types]


def test_every_ctc_type_of_transformers_is_known():
    needs("torch")
    from transformers.models.auto.modeling_auto import MODEL_FOR_CTC_MAPPING_NAMES

    assert set(MODEL_FOR_CTC_MAPPING_NAMES) == set(CTC_TYPES)


def heard_by_stock_code(model, processor, samples):
    """As each model's documentation runs it. A model that does not stop gives None."""
    model_type = model.config.model_type
    if hasattr(processor, "apply_transcription_request"):
        told = {"language": "en"} if model_type in ("fun_asr_nano", "omniasr") else {}
        inputs = processor.apply_transcription_request([samples], **told, return_tensors="pt")
    else:
        inputs = processor(audio=samples, sampling_rate=16000, return_tensors="pt")
    if model_type in CTC_TYPES:
        best = model(**inputs).logits.argmax(-1)[0].tolist()
        return processor.tokenizer.decode(best, skip_special_tokens=model_type == "omniasr_ctc")
    if model_type == "parakeet_tdt":
        return processor.decode(model.generate(**inputs).sequences, skip_special_tokens=True)[0]
    told = {"tgt_lang": "eng"} if model_type.startswith("seamless") else {}
    written = model.generate(**inputs, max_new_tokens=30, **told)[
        0, inputs.get("input_ids", np.zeros((1, 0))).shape[1] :
    ]
    text = processor.tokenizer.decode(written, skip_special_tokens=True).strip()
    return text if len(written) < 30 else None


def learn(model, batches, is_done):
    torch = needs("torch")
    optimizer = torch.optim.Adam(model.parameters(), 2e-2 if model.config.model_type == "whisper" else 5e-3)
    model.eval()  # without dropout and masks, two clips are soon learned by heart
    for step in range(600):
        loss = sum(model(**batch).loss for batch in batches)
        if loss < 0.5 and step % 10 == 0 and is_done():
            return
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()


@pytest.mark.parametrize("model_type", TYPES)
def test_a_tiny_model_learns_two_clips_then_writes_their_text_and_stops(
    model_type, hub_model, tmp_path, out, monkeypatch
):
    folder = save_recogniser(tmp_path / "model", model_type, hub_model)
    from transformers import AutoProcessor

    hfspeech.prepare(write_clips(tmp_path / "clips"), out, model=folder, language="en")
    rows, ours = list(load(out)), hfspeech.load_processor(out)
    assert [ours(text=text)["labels"] for text in TEXTS] == [row["labels"] for row in rows]

    model = auto_class(model_type).from_pretrained(folder)
    batch = Collator(model=model)(rows)
    for other in (Collator(model=folder), pickle.loads(pickle.dumps(Collator(ours)))):
        assert {name: array.tolist() for name, array in other(rows).items()} == {
            name: array.tolist() for name, array in batch.items()
        }
    assert model.train()(**batch).loss.isfinite()

    clips = [soundfile.read(tmp_path / f"clips/{number}.wav", dtype="float32")[0] for number in range(2)]
    processor = AutoProcessor.from_pretrained(out)
    expected = [f"language English<asr_text>{text}" if model_type == "qwen3_asr" else text for text in TEXTS]

    def heard():
        return [heard_by_stock_code(model, processor, samples) for samples in clips]

    # Without a mask, so small a model would write in the padding.
    is_masked = model_type == "whisper" or any(name.endswith("mask") for name in batch)
    learn(model, [batch] if is_masked else [Collator(ours)([row]) for row in rows], lambda: heard() == expected)
    assert heard() == expected
    model.save_pretrained(folder)
    family, model = load_to_run(str(folder), "cpu", "recogniser")
    assert family.transcribe(model, clips, "en", batch_size=8) == TEXTS
    if model_type in ("parakeet_ctc", "parakeet_tdt", "granite_speech5_ctc"):
        needs("onnxruntime")
        tokens = family.timed_tokens(model, clips[1])
        assert "".join(token.text for token in tokens) == TEXTS[1]
        assert all(0 <= one.start <= other.start < 1.3 for one, other in itertools.pairwise(tokens))
        assert load_aligner(str(folder)).alphabet.spell("Dog")[1] == 0
    monkeypatch.setattr(eight_bits, "_LEAST_WIDTH", 8)
    monkeypatch.setattr(eight_bits, "_SPREAD", 8)
    eight_bits.quantise(model)
    assert any("forward" in vars(layer) for layer in model.modules())
    assert family.transcribe(model, clips, "en", batch_size=8) == TEXTS
    if family.stop_tokens:
        vars(family)["limits"] = {"max_output_len": 7 if model_type == "whisper" else 2}
        assert family.transcribe(model, clips[1:], "en") == [None]


@pytest.mark.parametrize("model_type", CTC_TYPES)
def test_the_frames_that_a_row_is_allowed_are_those_that_the_loss_counts(model_type, hub_model, tmp_path, monkeypatch):
    folder = save_recogniser(tmp_path, model_type, hub_model)
    torch = needs("torch")
    counted, real_loss = [], torch.nn.functional.ctc_loss

    def ctc_loss(scores, labels, frames, *arguments, **options):
        counted.append(frames.item())
        return real_loss(scores, labels, frames, *arguments, **options)

    monkeypatch.setattr(torch.nn.functional, "ctc_loss", ctc_loss)
    family, model = load_family(folder), auto_class(model_type).from_pretrained(folder)
    edge = family.framing.samples_for(family.framing.frames(np.array(9000)))
    lengths = np.array([edge - 1, edge, *np.random.default_rng(0).integers(5000, 19000, 6)])
    for length in lengths:
        example = family.example(clip(1)[:length], [7], None)
        model(**{name: torch.from_numpy(array) for name, array in example.items()})
    assert family.framing.frames(lengths).tolist() == counted


@pytest.mark.parametrize(
    ("model_type", "options"),
    [
        *((name, {}) for name in ("data2vec-audio", "omniasr_ctc", "parakeet_tdt", "seamless_m4t", "qwen3_asr")),
        ("parakeet_ctc", {"unit": "char"}),
    ],
)
def test_the_script_trains_each_shape_and_transcribe_runs_the_result(model_type, options, hub_model, tmp_path, out):
    needs("accelerate", "jiwer", "onnxruntime")
    folder, tuned = save_recogniser(tmp_path / "model", model_type, hub_model), tmp_path / "tuned"
    test = write_jsonl(tmp_path / "test.jsonl", sample_records("test")[:1])
    hfspeech.prepare(
        {"train": write_clips(tmp_path / "clips"), "test": test}, out, model=folder, language="en", **options
    )
    run = script("finetune.py", out, "--model", folder, "--out", tuned, "--steps", 2)
    assert re.findall(r"^test (\w+): WER \d", run.stdout, re.MULTILINE) == ["before", "after"], run.stderr

    before, (family, after) = auto_class(model_type).from_pretrained(folder), load_to_run(str(tuned), "cpu", "model")
    assert any(not old.equal(new) for old, new in zip(before.parameters(), after.parameters(), strict=True))
    assert len(family.transcribe(after, [clip(0)], "en")) == 1


def test_a_clip_is_heard_alike_in_any_batch_and_at_full_precision_on_a_cpu(tmp_path):
    torch = needs("torch")
    folder = save_recogniser(tmp_path, "wav2vec2")  # which takes no mask
    auto_class("wav2vec2").from_pretrained(folder).half().save_pretrained(folder)
    family, model = load_to_run(str(folder), "cpu", "recogniser")
    assert model.dtype == torch.float32
    clips = [clip(0), clip(0)[::-1], clip(1)]
    alone = [family.transcribe(model, [samples], None)[0] for samples in clips]
    assert len(set(alone)) == 3
    assert family.transcribe(model, clips, None, batch_size=8) == alone


def test_a_model_that_cannot_time_its_words_is_no_aligner(tmp_path):
    with pytest.raises(hfspeech.HfspeechError, match="does not say when each word is spoken"):
        load_aligner(str(save_recogniser(tmp_path, "moonshine")))


def test_a_type_that_we_cannot_train_is_run_by_the_pipeline_and_never_kept_unfinished(tmp_path, monkeypatch):
    folder = save_recogniser(tmp_path, "speech_to_text")
    monkeypatch.setattr("hfspeech.models.catalogue._RECOGNISERS", [])
    runner, pipeline = load_to_run(str(folder), "cpu", "recogniser")
    for token, expected in ((2, ""), (5, None)):  # the stop token, or a letter without end
        pipeline.model.generation_config.suppress_tokens = [index for index in range(31) if index != token]
        assert runner.transcribe(pipeline, [clip(0)], None) == [expected]
