"""Train a small CTC recogniser on a prepared corpus, and score it on the test split. Copy this and grow it."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import datasets
import jiwer
import torch
from transformers import ParakeetCTCConfig, ParakeetForCTC, Trainer, TrainingArguments, set_seed

import hfspeech
from hfspeech.splits import Role, roles_of, to_score_on, with_role
from hfspeech.stored import card
from hfspeech.terminal import reporting_errors


def build_model(processor: Any, subsampling: int) -> Any:
    extractor, tokenizer = processor.feature_extractor, processor.tokenizer
    encoder = {
        "num_mel_bins": extractor.feature_size,
        "subsampling_factor": subsampling,
        "subsampling_conv_channels": 32,
        "num_hidden_layers": 3,
        "hidden_size": 96,
        "intermediate_size": 256,
        "num_attention_heads": 4,
        "layerdrop": 0.0,
    }
    config = ParakeetCTCConfig(vocab_size=len(tokenizer), pad_token_id=tokenizer.blank_id, encoder_config=encoder)
    config.inputs_to_logits_ratio = extractor.hop_length * subsampling  # `pipeline` needs it to chunk long audio
    return ParakeetForCTC(config)


def word_error_rate(model: Any, tokenizer: Any, rows: Any) -> float:
    """Row by row, so that no padding is decoded."""
    model.eval()
    heard = []
    for row in rows:
        with torch.inference_mode():
            logits = model(torch.tensor(row["input_features"], device=model.device)[None]).logits[0]
        heard.append(tokenizer.decode(logits.argmax(-1), group_tokens=True))
    return jiwer.wer(list(rows["text"]), heard)


def train(args: argparse.Namespace) -> None:
    set_seed(args.seed)
    processor = hfspeech.load_processor(args.corpus)
    corpus = datasets.load_dataset(args.corpus)
    training, held_out = with_role(roles_of(corpus), Role.TRAINING), to_score_on(corpus)
    if not training or not held_out or not {"input_features", "labels"} <= set(corpus[training[0]].column_names):
        raise hfspeech.HfspeechError("The corpus needs features, labels, and train and test splits (--split test=0.1).")
    corpus = corpus.with_format("numpy", ["input_features", "labels"], output_all_columns=True)
    rows = datasets.concatenate_datasets([corpus[name] for name in training])
    model = build_model(processor, args.subsampling)

    with tempfile.TemporaryDirectory() as scratch:
        options = TrainingArguments(
            scratch,
            max_steps=args.steps,
            per_device_train_batch_size=16,
            learning_rate=2e-3,
            warmup_steps=args.steps // 10,
            lr_scheduler_type="cosine",
            weight_decay=0.01,
            logging_steps=max(1, args.steps // 10),
            save_strategy="no",
            report_to="none",
            dataloader_pin_memory=torch.cuda.is_available(),
            seed=args.seed,
        )
        collator = hfspeech.Collator(processor, spec_augment=True, seed=args.seed)
        Trainer(model, options, train_dataset=rows, data_collator=collator).train()

    wer = word_error_rate(model, processor.tokenizer, corpus[held_out[0]])
    processor.tokenizer.group_tokens = True  # `pipeline` hands the tokenizer one id for each frame
    model.save_pretrained(args.out)
    processor.save_pretrained(args.out)
    metadata = {"library_name": "transformers", "pipeline_tag": "automatic-speech-recognition", "tags": ["hfspeech"]}
    facts = {"parameters": model.num_parameters(), "steps": args.steps, "split": held_out[0], "wer": wer}
    text = card.render("ctc", metadata, sampling_rate=processor.feature_extractor.sampling_rate, **facts)
    Path(args.out, "README.md").write_text(text, encoding="utf-8")
    print(f"test WER: {wer:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", help="a folder from `hfspeech prepare`, or its name on the Hub")
    parser.add_argument("--out", required=True, help="the model folder to write")
    parser.add_argument("--steps", type=int, default=1200)
    parser.add_argument("--subsampling", type=int, default=2, choices=[2, 4, 8], help="as in --ctc-subsampling")
    parser.add_argument("--seed", type=int, default=0)
    with reporting_errors():
        train(parser.parse_args())


if __name__ == "__main__":
    main()
