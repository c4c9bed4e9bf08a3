"""What bench/packages.py has each package do: a small job, through the calls that the package's own manual shows.

A case prepares its files once, under onnxruntime and with the network, and then runs without it.
"""

import contextlib
import json
import os
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Results = dict[str, Any]
MINILM, KOKORO = "Xenova/all-MiniLM-L6-v2", "onnx-community/Kokoro-82M-v1.0-ONNX"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SENTENCES = [
    "The kettle had only just boiled when the lights went out.",
    "Nobody moved.",
    "Down in the harbour, a ferry sounded its horn twice and turned slowly towards the open sea.",
    "She found the candles behind the flour, where they had been since last winter.",
    "Was it the storm, or had somebody forgotten to pay the bill?",
    "By morning the road was clear again, and the baker opened at seven as though nothing had happened at all.",
]
RATE = 16000
SPENT = {"loading": 0.0, "running": 0.0}


@contextlib.contextmanager
def inside(part: str) -> Iterator[None]:
    """Counts the time as spent in the runtime."""
    start = time.perf_counter()
    yield
    SPENT[part] += time.perf_counter() - start


def largest_error(found: NDArray[Any], expected: NDArray[Any]) -> float:
    return float(np.abs(found - expected).max() / np.abs(expected).max())


def median_error(found: NDArray[Any], expected: NDArray[Any]) -> float:
    return float(np.median(np.abs(np.log(found / expected))))


@dataclass(frozen=True)
class Case:
    run: Callable[[Path], Results]
    prepare: Callable[[Path], object] = lambda folder: None
    tolerance: float = 1e-4
    error: Callable[[NDArray[Any], NDArray[Any]], float] = largest_error
    is_native: bool = False  # it uses the C ABI, and so says itself what is `inside`


def passages(count: int) -> list[str]:
    """Of one to eight sentences."""
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice(SENTENCES, rng.integers(1, 9))) for _ in range(count)]


def fetch(repository: str, *patterns: str) -> Callable[[Path], object]:
    def prepare(folder: Path) -> None:
        from huggingface_hub import hf_hub_download

        for name in patterns:
            if not (folder / repository / name).exists():
                hf_hub_download(repository, name, local_dir=folder / repository)

    return prepare


fetch_minilm = fetch(
    MINILM, "onnx/model.onnx", "config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"
)
fetch_voice = fetch("rhasspy/piper-voices", VOICE, f"{VOICE}.json")


def draw_pages(folder: Path) -> None:
    from PIL import Image, ImageDraw, ImageFont

    for index, (width, height) in enumerate([(1000, 500), (800, 1100), (1280, 720), (640, 480)]):
        page = Image.new("RGB", (width, height), "white")
        for line, top in enumerate(range(30, height - 60, 70)):
            text = SENTENCES[(line + index) % len(SENTENCES)][: width // 16]
            ImageDraw.Draw(page).text((30, top), text, "black", ImageFont.load_default(26))
        page.save(folder / f"page{index}.png")


def rapidocr(folder: Path) -> Results:
    from rapidocr import RapidOCR

    engine = RapidOCR()
    pages = [engine(str(path)) for path in sorted(folder.glob("page*.png"))]
    return {
        "text": [page.txts for page in pages],
        "scores": np.concatenate([page.scores for page in pages]),
        "boxes": np.concatenate([page.boxes for page in pages]),
    }


def magika(folder: Path) -> Results:
    from magika import Magika

    files = sorted(path for path in Path(sysconfig.get_path("stdlib")).glob("*.*") if path.is_file())
    found = Magika().identify_paths(files)
    return {"labels": [str(one.output.label) for one in found], "scores": np.array([one.score for one in found])}


def fastembed(folder: Path) -> Results:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model(
        MINILM, PoolingType.MEAN, normalization=True, sources=ModelSource(hf=MINILM), dim=384
    )
    model = TextEmbedding(MINILM, specific_model_path=str(folder / MINILM))
    return {
        "documents": np.array(list(model.embed(passages(256), batch_size=32))),
        "queries": np.array([next(iter(model.query_embed(text))) for text in SENTENCES]),
    }


def sentence_transformers(folder: Path) -> Results:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(folder / MINILM), backend="onnx", model_kwargs={"file_name": "onnx/model.onnx"})
    return {"embeddings": model.encode(passages(256))}


def export_gpt2(folder: Path) -> None:
    if not (folder / "distilgpt2/model.onnx").exists():
        from optimum.exporters.onnx import main_export

        main_export("distilbert/distilgpt2", folder / "distilgpt2", task="text-generation-with-past")


def optimum(folder: Path) -> Results:
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder / "distilgpt2")
    model = ORTModelForCausalLM.from_pretrained(folder / "distilgpt2")
    prompts = [tokenizer(text, return_tensors="pt") for text in SENTENCES[:3]]
    tokens = [model.generate(**prompt, min_new_tokens=48, max_new_tokens=48, do_sample=False) for prompt in prompts]
    return {"tokens": [row.tolist() for row in tokens], "logits": model(**prompts[0]).logits.numpy()}


def spectrum(audio: NDArray[Any]) -> NDArray[Any]:
    """The level in 8 bands, every 1024 samples. A vocoder magnifies rounding into changes of phase."""
    frames = audio[: len(audio) // 1024 * 1024].reshape(-1, 1024) * np.hanning(1024)
    power = np.abs(np.fft.rfft(frames))[:, :512] ** 2
    return np.asarray(np.sqrt(power.reshape(-1, 8, 64).mean(-1)))


def kokoro_onnx(folder: Path) -> Results:
    from kokoro_onnx import Kokoro

    model = Kokoro(str(folder / KOKORO / "onnx/model.onnx"), str(folder / "voices.npz"))
    return {text: spectrum(model.create(text, "drawn", trim=False)[0]) for text in SENTENCES[:3]}


def prepare_kokoro(folder: Path) -> None:
    fetch(KOKORO, "onnx/model.onnx")(folder)
    style = np.random.default_rng(0).standard_normal(256, np.float32) / 10
    np.savez(folder / "voices.npz", drawn=np.tile(style, (510, 1, 1)))


def speak(folder: Path, text: str) -> list[NDArray[Any]]:
    """With no noise, since each runtime has its own random numbers."""
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(folder / "rhasspy/piper-voices" / VOICE)
    return [part.audio_float_array for part in voice.synthesize(text, SynthesisConfig(noise_scale=0, noise_w_scale=0))]


def piper_tts(folder: Path) -> Results:
    return {str(index): spectrum(audio) for index, audio in enumerate(speak(folder, " ".join(SENTENCES)))}


def record_speech(folder: Path) -> None:
    """Five minutes of sentences, with pauses and a little noise."""
    if not (folder / "speech.npy").exists():
        fetch_voice(folder)
        rng = np.random.default_rng(0)
        spoken = np.concatenate([np.pad(audio, (0, 30000)) for audio in speak(folder, " ".join(SENTENCES))])
        audio = np.resize(
            np.interp(np.arange(0, len(spoken), 22050 / RATE), np.arange(len(spoken)), spoken), 300 * RATE
        )
        np.save(folder / "speech.npy", np.float32(audio + rng.normal(0, 0.003, len(audio))))


def silero_vad(folder: Path) -> Results:
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model, audio = load_silero_vad(onnx=True), torch.from_numpy(np.load(folder / "speech.npy"))
    return {
        "speech": get_speech_timestamps(audio, model),
        "start": model.audio_forward(audio[: 10 * RATE], RATE).numpy(),
    }


def faster_whisper(folder: Path) -> Results:
    from faster_whisper.vad import get_speech_timestamps, get_vad_model

    audio = np.load(folder / "speech.npy")
    return {
        "speech": get_speech_timestamps(audio, min_silence_duration_ms=500),
        "start": get_vad_model()(audio[: 512 * 300]),
    }


def export_yolo(folder: Path) -> None:
    """YOLO11n with drawn weights. Batch norm takes its statistics from the photographs, to let a signal through."""
    if (folder / "yolo.onnx").exists():
        return
    import torch
    from PIL import Image
    from ultralytics import ASSETS, YOLO

    torch.manual_seed(0)
    model = YOLO("yolo11n.yaml")
    for layer in model.model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    photos = np.stack([Image.open(path).resize((640, 640)) for path in sorted(ASSETS.glob("*.jpg"))])
    with torch.no_grad():
        model.model.train()(torch.from_numpy(photos).permute(0, 3, 1, 2) / 255)
    model.save(folder / "yolo.pt")
    YOLO(folder / "yolo.pt").export(format="onnx", simplify=False)


def ultralytics(folder: Path) -> Results:
    from ultralytics import ASSETS, YOLO

    model = YOLO(folder / "yolo.onnx", task="detect")
    found = [model(path, conf=1e-3, max_det=5, verbose=False)[0].boxes for path in sorted(ASSETS.glob("*.jpg")) * 25]
    return {
        "classes": [boxes.cls.tolist() for boxes in found],
        "boxes": np.concatenate([boxes.xyxy for boxes in found]),
        "scores": np.concatenate([boxes.conf for boxes in found]),
    }


def convert_voice(folder: Path) -> None:
    """sherpa-onnx wants Piper's settings inside the model, its phonemes in a list, and the text as phonemes."""
    if (folder / "sherpa/voice.onnx").exists():
        return
    import onnx
    from piper import PiperVoice

    fetch_voice(folder)
    voice = folder / "rhasspy/piper-voices" / VOICE
    model, config = onnx.load(voice), json.loads(Path(f"{voice}.json").read_text())
    properties = {"model_type": "vits", "comment": "piper", "language": "English", "has_espeak": "1", "n_speakers": "1"}
    properties |= {"voice": config["espeak"]["voice"], "sample_rate": str(config["audio"]["sample_rate"])}
    onnx.helper.set_model_props(model, properties)
    (folder / "sherpa").mkdir(exist_ok=True)
    lines = [f"{phoneme} {ids[0]}\n" for phoneme, ids in config["phoneme_id_map"].items() if len(phoneme) == 1]
    (folder / "sherpa/tokens.txt").write_text("".join(lines))
    speaker = PiperVoice.load(voice)
    phonemes = {text: [list(map(ord, part)) for part in speaker.phonemize(text)] for text in SENTENCES}
    (folder / "sherpa/phonemes.json").write_text(json.dumps(phonemes))
    onnx.save(model, folder / "sherpa/voice.onnx")


def sherpa_onnx(folder: Path) -> Results:
    import sherpa_onnx as sherpa

    voice = sherpa.OfflineTtsVitsModelConfig(
        model=str(folder / "sherpa/voice.onnx"),
        tokens=str(folder / "sherpa/tokens.txt"),
        noise_scale=0,
        noise_scale_w=0,
    )
    with inside("loading"):
        speaker = sherpa.OfflineTts(sherpa.OfflineTtsConfig(sherpa.OfflineTtsModelConfig(vits=voice)))
    settings, results = sherpa.GenerationConfig(), {}
    settings.silence_scale = 1
    for text, phonemes in json.loads((folder / "sherpa/phonemes.json").read_text()).items():
        settings.phoneme_codepoints = phonemes
        with inside("running"):
            audio = speaker.generate(text, settings)
        results[text] = spectrum(np.array(audio.samples))
    return results


def build_smollm(folder: Path) -> None:
    """The builder gets a transformers of its own, since it needs a newer one than Optimum allows."""
    if (folder / "smollm2/tokenizer.json").exists():
        return
    newer = str(folder / "newer-transformers")
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--target", newer, "transformers>=5,<6"], check=True)
    builder = f"{sysconfig.get_path('platlib')}/onnxruntime_genai/models/builder.py"
    options = ["-p", "fp32", "-e", "cpu", "-c", str(folder / "hub"), "--extra_options", "hf_token=false"]
    command = [sys.executable, builder, "-m", SMOLLM, "-o", str(folder / "smollm2"), *options]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": newer})


def onnxruntime_genai(folder: Path) -> Results:
    """A chat of three turns, with the likeliest token each time."""
    import onnxruntime_genai as genai

    with inside("loading"):
        model = genai.Model(str(folder / "smollm2"))
    tokenizer, settings = genai.Tokenizer(model), genai.GeneratorParams(model)
    settings.set_search_options(do_sample=False)
    generator = genai.Generator(model, settings)
    for question in ("Why is the sky blue?", "And why is it red at sunset?", "Write a short poem about that."):
        prompt = tokenizer.apply_chat_template(json.dumps([{"role": "user", "content": question}]))
        with inside("running"):
            generator.append_tokens(tokenizer.encode(prompt))
            for _ in range(96):
                generator.generate_next_token()
                if generator.is_done():
                    break
    return {"tokens": generator.get_sequence(0).tolist(), "logits": generator.get_output("logits")}


CASES = {
    "rapidocr": Case(rapidocr, draw_pages),
    "magika": Case(magika),
    "fastembed": Case(fastembed, fetch_minilm),
    "optimum": Case(optimum, export_gpt2),
    "sentence-transformers": Case(sentence_transformers, fetch_minilm),
    # It takes phases from rounding errors. With the drawn voice, one in the last place moves onnxruntime's own by 0.06.
    "kokoro-onnx": Case(kokoro_onnx, prepare_kokoro, tolerance=0.2, error=median_error),
    "piper-tts": Case(piper_tts, fetch_voice),
    "silero-vad": Case(silero_vad, record_speech),
    "faster-whisper": Case(faster_whisper, record_speech),
    "ultralytics": Case(ultralytics, export_yolo),
    "sherpa-onnx": Case(sherpa_onnx, convert_voice, is_native=True),
    "onnxruntime-genai": Case(onnxruntime_genai, build_smollm, is_native=True),
}
