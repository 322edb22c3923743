"""Our tokenizers as `tokenizer.json`, which AutoTokenizer falls back on where hfspeech is not installed."""

from collections.abc import Iterable

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from hfspeech.text.vocabulary import SPACE, UNK, WHITESPACE, Encoded

_SPACES = "[" + "".join(f"\\x{{{ord(character):x}}}" for character in WHITESPACE) + "]+"


def _strip() -> normalizers.Normalizer:
    return normalizers.Replace(Regex(rf"\A{_SPACES}|{_SPACES}\z"), "")  # Strip has another idea of whitespace


def characters(ids: dict[str, int]) -> Tokenizer:
    tokenizer = Tokenizer(models.WordLevel(ids, UNK))
    # The space left behind marks a real space, as against a typed "<space>".
    tokenizer.normalizer = normalizers.Sequence([_strip(), normalizers.Replace(" ", f"{SPACE} ")])
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(rf"{SPACE} |[\s\S]"), "isolated"), pre_tokenizers.Split(" ", "removed")]
    )
    tokenizer.decoder = decoders.Sequence([decoders.Replace(SPACE, " "), decoders.Fuse()])
    return tokenizer


def words(ids: dict[str, int]) -> Tokenizer:
    tokenizer = Tokenizer(models.WordLevel(ids, UNK))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(_SPACES), "removed")
    return tokenizer


def pieces(tokens: list[str], model_bytes: bytes) -> Tokenizer | None:
    """None if the vocabulary lacks some of the model's pieces, since the text would then be cut differently."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    model = ModelProto.FromString(model_bytes)
    scores = {piece.piece: piece.score for piece in model.pieces if piece.type == piece.NORMAL}
    ids = {token: index for index, token in enumerate(tokens)}
    if UNK not in ids or not scores or not scores.keys() <= ids.keys():
        return None
    if model.trainer_spec.model_type == model.trainer_spec.BPE:
        splits = [(piece[:cut], piece[cut:]) for piece in scores for cut in range(1, len(piece))]
        merges = [(left, right) for left, right in splits if left in scores and right in scores]
        merges.sort(key=lambda pair: -scores[pair[0] + pair[1]])
        tokenizer = Tokenizer(models.BPE(ids, merges, unk_token=UNK, fuse_unk=True))
    else:
        lowest = min(scores.values())
        tokenizer = Tokenizer(models.Unigram([(token, scores.get(token, lowest)) for token in tokens], ids[UNK], False))
        # Keep a typed "<blank>" from matching its own entry.
        names = "|".join(token[1:] for token in tokens if token.startswith("<") and token[1:-1].isalpha())
        tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(f"<(?={names}|sos/eos>)"), "merged_with_previous")
    steps = [_strip()]
    if "nfkc" in model.normalizer_spec.name:
        steps.append(normalizers.NFKC())  # Precompiled alone does not compose accents
    if model.normalizer_spec.precompiled_charsmap:
        steps.append(normalizers.Precompiled(model.normalizer_spec.precompiled_charsmap))
    steps += [normalizers.Replace(Regex(r"\A +| +\z"), ""), normalizers.Replace(Regex(" +"), "▁")]
    tokenizer.normalizer = normalizers.Sequence([*steps, normalizers.Prepend("▁")])
    tokenizer.decoder = decoders.Metaspace()
    return tokenizer


def add_tokens(tokenizer: Tokenizer, added: Iterable[AddedToken]) -> None:
    for token in added:
        (tokenizer.add_special_tokens if token.special else tokenizer.add_tokens)([token])


def agrees(tokenizer: Tokenizer, texts: list[str], ours: Encoded) -> bool:
    """Whether it gives our ids for every text that we can encode."""
    tokenizer.encode_special_tokens = True  # what split_special_tokens in the saved config turns on
    pairs = enumerate(zip(texts, ours.ids.to_pylist(), strict=True))
    return all(row in ours.faults or tokenizer.encode(text).ids == ids for row, (text, ids) in pairs)
