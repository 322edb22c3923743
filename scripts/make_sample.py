"""Make the synthetic corpus in sample/: our sentences, spoken by a Piper voice. Needs the `tts` and `dev` extras."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import hfspeech
from hfspeech.audio import waveform

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
VOICE_RATE, RATE = 22050, 16000
SENTENCES = {
    "train": """The kettle began to sing just before dawn.
        A quick fox jumped over the garden wall.
        She keeps her maps in a wooden box.
        We missed the last ferry by a minute.
        The baker sells his bread at the corner.
        A dozen geese crossed the frozen lake.
        Please leave the key under the blue pot.
        The old clock in the hall runs slow.
        We planted beans along the south fence.
        A letter came for you this morning.
        The bridge was closed for most of the spring.
        She fixed the lamp with a bit of wire.
        Please speak a little more quietly.
        The children built a castle of wet sand.
        We could hear the train from the hill.
        A warm wind blew the clouds away.
        She counted the jars on the top shelf.
        The library opens again on the third day.
        Please bring enough water for the walk.
        The moon rose behind the apple trees.""",
    "test": """The river is higher than it was last year.
        We found a small boat near the reeds.
        She painted the front door green.
        A single candle lit the whole room.""",
}


def load_voice() -> Callable[[str], np.ndarray]:
    """A function from text to speech at 22,050 Hz, with no randomness."""
    tokenizer = hfspeech.EspeakTokenizer(hf_hub_download("rhasspy/piper-voices", f"{VOICE}.json"))
    session = onnxruntime.InferenceSession(hf_hub_download("rhasspy/piper-voices", VOICE))

    def speak(text: str) -> np.ndarray:
        ids = np.array(tokenizer.texts_to_token_ids([text]), np.int64)
        inputs = {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.array([0, 1, 0], np.float32)}
        return session.run(None, inputs)[0].ravel()

    return speak


def main() -> None:
    speak, folder = load_voice(), Path(__file__).parents[1] / "sample"
    (folder / "audio").mkdir(parents=True, exist_ok=True)
    for split, sentences in SENTENCES.items():
        with (folder / f"{split}.jsonl").open("w", encoding="utf-8", newline="\n") as manifest:
            for number, text in enumerate(map(str.strip, sentences.splitlines())):
                name, samples = f"synthetic-{split}-{number:02d}", waveform.resample(speak(text), VOICE_RATE, RATE)
                (folder / "audio" / f"{name}.flac").write_bytes(waveform.encode(samples, RATE))
                row = {
                    "id": name,
                    "audio_filepath": f"audio/{name}.flac",
                    "duration": len(samples) / RATE,
                    "text": text,
                }
                manifest.write(json.dumps(row) + "\n")


if __name__ == "__main__":
    main()
