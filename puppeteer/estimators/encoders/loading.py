"""Loading a Hugging Face model as data: from safetensors files alone, and with none of its own code."""

import hashlib
import json
from pathlib import Path
from typing import Any

import torch

from puppeteer.extras import needs
from puppeteer.router.errors import PuppeteerError

with needs("encoder", "policy=transformer"):
    import huggingface_hub
    import onnxruntime  # noqa: F401  # the router will need these two, and training should not find that out last
    import onnxscript  # noqa: F401
    import peft as peft
    import transformers

_DOWNLOADED = ["*.json", "model*.safetensors", "*.txt", "*.model"]


def load(name: str) -> tuple[Any, str]:
    """The model, without any head and in fp32, and its tokenizer's definition."""
    transformers.logging.disable_progress_bar()
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # it would list the weights of the head that is left out
    try:
        folder = _folder(name)
        _check_plain(folder)
        options: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder, **options)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)  # a pooler that the files lack is made up, the same each time
            model, report = transformers.AutoModel.from_pretrained(
                folder,
                use_safetensors=True,
                use_kernels=False,  # by default it downloads compiled code from the hub, and runs it
                dtype=torch.float32,
                output_loading_info=True,
                **options,
            )
        if missing := sorted(key for key in report["missing_keys"] if not key.startswith(("pooler.", "decoder."))):
            raise ValueError(f"its files lack {len(missing)} weights, such as {missing[0]}")
        if not hasattr(tokenizer, "backend_tokenizer") or len(tokenizer) <= len(tokenizer.all_special_ids):
            raise ValueError("it has no tokenizer that the `tokenizers` library can run")
    except MemoryError:
        raise
    except Exception as error:  # the libraries raise many kinds, for a wrong name as for a damaged file
        raise PuppeteerError(
            f"cannot load policy.encoder={name}: {str(error).strip().splitlines()[0].rstrip('.')}. It must be the name "
            "or folder of a Hugging Face text model, with safetensors weights and no code of its own"
        ) from error
    finally:
        transformers.logging.set_verbosity(verbosity)
    model = model.get_encoder() if model.config.is_encoder_decoder else model
    model.config.use_cache = False
    return model.eval().requires_grad_(False), tokenizer.backend_tokenizer.to_str()


def identity(model: Any, *settings: object) -> str:
    """Of what a model computes: the same under any name, and another once its weights have changed."""
    config = {key: value for key, value in model.config.to_dict().items() if not key.startswith("_")}
    config.pop("transformers_version", None)
    digest = hashlib.sha256(json.dumps([config, *settings], sort_keys=True, default=str).encode())
    for name, tensor in sorted(model.state_dict().items()):
        digest.update(name.encode())
        digest.update(tensor.contiguous().numpy().reshape(-1))
    return digest.hexdigest()[:32]


def _folder(name: str) -> Path:
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    if name.startswith(("/", ".", "~")) or folder.exists():
        raise ValueError("there is no such folder")
    huggingface_hub.utils.disable_progress_bars("huggingface_hub.snapshot_download")
    return Path(huggingface_hub.snapshot_download(name, allow_patterns=_DOWNLOADED, ignore_patterns=["*/*"]))


def _check_plain(folder: Path) -> None:
    """Refuse each way in which a model's files can lead transformers to a pickle, or to a kernel from the hub."""
    if (folder / "adapter_config.json").exists():
        raise ValueError("it is an adapter; merge it into its model first")
    config, index = json.loads((folder / "config.json").read_bytes()), folder / "model.safetensors.index.json"
    shards = json.loads(index.read_bytes())["weight_map"].values() if index.exists() else []
    if not all(shard.endswith(".safetensors") for shard in shards) or not any(folder.glob("model*.safetensors")):
        raise ValueError("its weights are not safetensors files, and pickled ones are never read")
    for key in ("transformers_weights", "quantization_config"):
        if config.get(key):
            raise ValueError(f"its config.json sets {key}")
    if any("/" in str(value) for key, value in config.items() if "_implementation" in key):
        raise ValueError("its config.json asks for a kernel from the hub")
