"""Fine-tune Whisper, or a CTC model such as wav2vec2, on a corpus from `hfspeech prepare --model`. Copy and grow it."""

import argparse
import io
import tempfile

import datasets
import jiwer
import soundfile
import torch
import transformers

import hfspeech
from hfspeech.splits import Role, roles_of, to_score_on, with_role
from hfspeech.terminal import reporting_errors

SCORING_RULES = "nfkc,tags,lower,punctuation"


def load_model(name: str, tokenizer: transformers.PreTrainedTokenizerBase) -> transformers.PreTrainedModel:
    mismatch = hfspeech.HfspeechError(f"The corpus has another model's labels. Prepare it with --model {name}.")
    if transformers.AutoConfig.from_pretrained(name).model_type == "whisper":
        model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name, dtype="float32")
        last_of_prompt = tokenizer.get_vocab().get("<|notimestamps|>", -1)  # differs between generations of Whisper
        if last_of_prompt != getattr(model.generation_config, "no_timestamps_token_id", last_of_prompt):
            raise mismatch
        if tokenizer.task:  # so that `pipeline` prompts the model as it was trained
            prompt = model.generation_config
            prompt.task, prompt.language, prompt.forced_decoder_ids = tokenizer.task, tokenizer.language, None
        return model
    if not isinstance(tokenizer, transformers.Wav2Vec2CTCTokenizer):
        raise mismatch
    model = transformers.AutoModelForCTC.from_pretrained(
        name,
        dtype="float32",
        vocab_size=len(tokenizer),
        pad_token_id=tokenizer.pad_token_id,  # CTC's blank
        ignore_mismatched_sizes=True,  # a new vocabulary gets a new output layer
        ctc_loss_reduction="mean",
        mask_time_min_masks=0,  # the usual two masks would hide most of a short clip
        target_lang=getattr(tokenizer, "target_lang", None),  # MMS has an adapter for each language
    )
    if "ForCTC" in str(model.config.architectures):
        reuse_known_letters(model.lm_head, tokenizer.get_vocab(), name)
    if hasattr(model, "freeze_feature_encoder"):
        model.freeze_feature_encoder()
    return model


def reuse_known_letters(head: torch.nn.Linear, ids: dict[str, int], name: str) -> None:
    """Start a new vocabulary's outputs from the checkpoint's for the same letters, in either case."""
    old_tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    old_ids = old_tokenizer.get_vocab()
    if old_ids == ids or getattr(old_tokenizer, "target_lang", None):
        return
    old_head = transformers.AutoModelForCTC.from_pretrained(name).lm_head
    for token, index in ids.items():
        if (old := old_ids.get(token, old_ids.get(token.swapcase()))) is not None:
            head.weight.data[index], head.bias.data[index] = old_head.weight.data[old], old_head.bias.data[old]


def error_rates(recognise: transformers.Pipeline, rows: datasets.Dataset) -> str:
    recognise.model.eval()
    heard = []
    for row in rows:
        samples, _ = soundfile.read(io.BytesIO(row["audio"]["bytes"]), dtype="float32")
        options = {}
        if recognise.model.config.is_encoder_decoder:
            prompt = {"num_beams": 1}
            if recognise.tokenizer.task:  # a row's second label names its language
                prompt["language"] = recognise.tokenizer.convert_ids_to_tokens(row["labels"][1])
            options = {"generate_kwargs": prompt, "return_timestamps": row["duration"] > 30}
        heard.append(recognise(samples, **options)["text"])
    texts = datasets.Dataset.from_dict({"text": [*rows["text"], *heard]})
    normalized = list(hfspeech.normalize_text(texts, SCORING_RULES)["text"])
    said, heard = normalized[: len(rows)], normalized[len(rows) :]
    return f"WER {jiwer.wer(said, heard):.3f}, CER {jiwer.cer(said, heard):.3f}"


def finetune(args: argparse.Namespace) -> None:
    transformers.set_seed(args.seed)
    tokenizer = hfspeech.load_processor(args.corpus).tokenizer
    corpus = datasets.load_dataset(args.corpus)
    training, held_out = with_role(roles_of(corpus), Role.TRAINING), to_score_on(corpus)
    if not training or not held_out or not {"audio", "labels"} <= set(corpus[training[0]].column_names):
        raise hfspeech.HfspeechError("Prepare the corpus with --model, and with a test split (--split test=0.1).")
    rows = datasets.concatenate_datasets([corpus[name] for name in training])
    test_rows = corpus[held_out[0]].shuffle(args.seed)
    test_rows = test_rows.take(min(args.test_rows or len(test_rows), len(test_rows)))

    collator = hfspeech.Collator(model=args.model)
    model = load_model(args.model, tokenizer)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(args.model)
    recognise = transformers.pipeline(
        "automatic-speech-recognition", model, tokenizer=tokenizer, feature_extractor=extractor
    )
    print(f"{held_out[0]} before: {error_rates(recognise, test_rows)}")
    with tempfile.TemporaryDirectory() as scratch:
        options = transformers.TrainingArguments(
            scratch,
            max_steps=args.steps,
            per_device_train_batch_size=args.batch_size,
            learning_rate=args.learning_rate or (3e-5 if model.config.is_encoder_decoder else 1e-4),
            warmup_steps=args.steps // 10,
            logging_steps=max(1, args.steps // 10),
            remove_unused_columns=False,  # or Trainer drops `audio` before the collator sees it
            save_strategy="no",
            report_to="none",
            dataloader_pin_memory=torch.cuda.is_available(),
            seed=args.seed,
        )
        transformers.Trainer(model, options, train_dataset=rows, data_collator=collator).train()
    for part in (model, tokenizer, extractor):
        part.save_pretrained(args.out)
    print(f"{held_out[0]} after: {error_rates(recognise, test_rows)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", help="a folder from `hfspeech prepare --model`, or its name on the Hub")
    parser.add_argument("--model", required=True, help="the model that the corpus was prepared for")
    parser.add_argument("--out", default="finetuned", help="the model folder to write")
    parser.add_argument("--steps", type=int, default=30, help="raise it for a real corpus")
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--learning-rate", type=float, help="3e-5 for Whisper and 1e-4 for CTC, unless given")
    parser.add_argument("--test-rows", type=int, help="score only this many rows, drawn at random")
    parser.add_argument("--seed", type=int, default=0)
    with reporting_errors():
        finetune(parser.parse_args())


if __name__ == "__main__":
    main()
