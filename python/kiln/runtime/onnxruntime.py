"""Adds Kiln to ONNX Runtime as an execution provider. It needs the extra `onnxruntime`."""

import os
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnxruntime

from .session import PROVIDER, StrPath

__all__ = ["PROVIDER", "InferenceSession", "add_provider", "library_path", "register"]

Option = StrPath | float | bool | None

_CPU = "CPUExecutionProvider"
_ADDED = "kiln.provider_added"
_SESSION_KEYWORDS = ("disabled_optimizers", "enable_fallback", "read_config_from_model")
_registering = threading.Lock()


def library_path() -> str:
    """Returns the path of the plugin, for a program that registers it by itself."""
    beside = Path(__file__).with_name("libkiln_onnxruntime.so")
    return os.environ.get("KILN_ONNXRUNTIME_PLUGIN") or str(beside)


def _devices() -> list[Any]:
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == PROVIDER]


def register() -> str:
    """Makes the provider known to ONNX Runtime, unless it is, and returns its name."""
    with _registering:
        if not _devices():
            onnxruntime.register_execution_provider_library(PROVIDER, library_path())
    return PROVIDER


def _texts(options: Mapping[str, Option]) -> dict[str, str]:
    return {
        name: os.fspath(value) if isinstance(value, os.PathLike) else str(value)
        for name, value in options.items()
        if value is not None
    }


def add_provider(sess_options: Any = None, **options: Option) -> Any:
    """Adds the provider to a `SessionOptions`, or to a new one, and returns that.

    The keywords are provider options, such as `store` or `farm`. ONNX Runtime ignores the providers
    of a `SessionOptions` in a session that is given `providers` too.
    """
    register()
    sess_options = sess_options or onnxruntime.SessionOptions()
    try:
        sess_options.get_session_config_entry(_ADDED)
    except RuntimeError:
        sess_options.add_provider_for_devices(_devices(), _texts(options))
        sess_options.add_session_config_entry(_ADDED, "1")
    else:
        for name, text in _texts(options).items():
            sess_options.add_session_config_entry(f"ep.{PROVIDER.lower()}.{name}", text)
    return sess_options


class InferenceSession(onnxruntime.InferenceSession):  # type: ignore[misc, unused-ignore]
    """ONNX Runtime's session, with Kiln's provider just before that of the CPU.

    Keywords that ONNX Runtime does not take are provider options, such as `store` or `farm`.
    """

    def __init__(
        self,
        path_or_bytes: StrPath | bytes,
        sess_options: Any = None,
        providers: Sequence[str | tuple[str, dict[Any, Any]]] | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        **options: Any,
    ) -> None:
        keywords = {name: options.pop(name) for name in _SESSION_KEYWORDS if name in options}
        listed = [(x, {}) if isinstance(x, str) else x for x in providers or ()]
        if provider_options is not None:
            listed = list(zip((name for name, _ in listed), provider_options, strict=True))
        others = dict(listed)
        options = {**others.pop(PROVIDER, {}), **options}
        # ONNX Runtime adds that of the CPU by itself, and refuses its name if fallbacks are off.
        last = [(_CPU, others.pop(_CPU))] if _CPU in others else []
        # Before version 1.25, a plugin cannot be named among the providers.
        is_named = register() in onnxruntime.get_available_providers()
        if others and not is_named:
            raise ValueError(f"to use Kiln beside {', '.join(others)}, update ONNX Runtime")
        if is_named and (others or not (sess_options and sess_options.has_providers())):
            chosen = [*others.items(), (PROVIDER, _texts(options)), *last]
            super().__init__(path_or_bytes, sess_options, chosen, **keywords)
        else:
            super().__init__(path_or_bytes, add_provider(sess_options, **options), **keywords)
