"""Reads what a model's settings for MLServer say to Kiln. docs/serving.md lists the options."""

import os
from pathlib import Path

from mlserver.settings import ModelParameters, ModelSettings
from mlserver.utils import to_absolute_path
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ._bundle_sources import FileSource, Source, TagSource
from ._library import KilnError

_FOR_TAGS = {"farm", "key", "no_auth", "store", "target", "team"}


class Options(BaseModel):
    # A misspelt `trust` must not pass for none.
    model_config = ConfigDict(extra="forbid")

    tag: str | None = Field(None, min_length=1)
    farm: str | None = None
    key: str | None = None
    no_auth: bool = False
    store: str | None = None
    target: str = "host"
    team: str | None = None
    trust: str | list[str] | None = None
    shared_weights: str | None = Field(None, min_length=1)
    poll_seconds: float = Field(5, ge=0, le=86400)
    threads: int = Field(0, ge=0)
    concurrency: int = Field(1, ge=1)
    gpu: int = Field(0, ge=0)


def options_of(settings: ModelSettings) -> Options:
    parameters = settings.parameters or ModelParameters()
    if misplaced := sorted(set(parameters.model_extra or {}) & set(Options.model_fields)):
        raise KilnError(f"parameters.{misplaced[0]} belongs in parameters.extra")
    try:
        options = Options.model_validate(parameters.extra or {})
    except ValidationError as error:
        first = error.errors()[0]
        raise KilnError(f"parameters.extra.{first['loc'][0]}: {first['msg']}") from None
    if options.tag is None and (idle := sorted(options.model_fields_set & _FOR_TAGS)):
        raise KilnError(f"parameters.extra.{idle[0]} needs a 'tag'")
    if settings.cache_enabled and options.poll_seconds > 0:
        raise KilnError(
            "with cache_enabled, an old bundle's results would outlive a swap; "
            "turn it off, or set poll_seconds to 0"
        )
    return options


def trusted_keys(settings: ModelSettings, options: Options) -> list[str] | None:
    """Returns the files or the PEM of the keys, as `load` takes them."""
    if options.trust is None:
        return None
    keys = [options.trust] if isinstance(options.trust, str) else options.trust
    return [key if "-----BEGIN " in key else to_absolute_path(settings, key) for key in keys]


def shared_weights_of(settings: ModelSettings, options: Options) -> str | None:
    return options.shared_weights and to_absolute_path(settings, options.shared_weights)


def source_of(settings: ModelSettings, options: Options) -> Source:
    if options.tag is None:
        uri = settings.parameters and settings.parameters.uri
        if not uri:
            raise KilnError("give parameters.uri or parameters.extra.tag")
        return FileSource(Path(to_absolute_path(settings, uri.removeprefix("file://"))))
    named = {
        "farm": options.farm,
        "team": options.team,
        "store": options.store and to_absolute_path(settings, options.store),
    }
    flags = [f"--{name}={value}" for name, value in named.items() if value is not None]
    key = None if options.key is None else Path(to_absolute_path(settings, options.key))
    # The message leaves the value out, since that may be the secret itself.
    if key is not None and not os.path.isfile(key):
        raise KilnError("parameters.extra.key names no file")
    flags += ["--no-auth"] * options.no_auth
    return TagSource(options.tag, options.target, flags, key, shared_weights_of(settings, options))
