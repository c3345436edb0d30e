"""A runtime for MLServer, which serves a bundle or follows a tag. docs/serving.md describes it."""

import asyncio
import contextvars
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from mlserver import MLModel, ModelSettings
from mlserver.errors import InferenceError, MLServerError
from mlserver.logging import logger
from mlserver.types import InferenceRequest, InferenceResponse, Parameters

from ._bundle_sources import Copy, Version
from ._library import KilnError
from ._mlserver_metrics import Metrics
from ._mlserver_options import options_of, shared_weights_of, source_of, trusted_keys
from ._mlserver_tensors import decode_inputs, encode_output, metadata_of
from ._tensors import Array
from .session import Session, load

_LONGEST_RETRY_SECONDS = 600


@dataclass(frozen=True)
class _Loaded:
    session: Session
    copy: Copy


def _reason(version: Version, error: Exception) -> str:
    prefix = f"{version.name}: "
    return prefix + str(error).removeprefix(prefix)


def _interface(session: Session) -> set[str]:
    """Describes each input and output as a client sees it."""
    kinds = {
        "input": session.get_inputs(),
        "optional input": session.get_overridable_initializers(),
        "output": session.get_outputs(),
    }
    return {
        f"{kind} '{tensor.name}' {tensor.datatype} {tensor.shape}"
        for kind, ports in kinds.items()
        for tensor in metadata_of(ports)
    }


def _require_same_interface(old: Session, new: Session) -> None:
    """Clients rely on the interface, and MLServer keeps the metadata that it first got."""
    before, after = _interface(old), _interface(new)
    changes = [f"lacks the {each}" for each in sorted(before - after)]
    changes += [f"adds the {each}" for each in sorted(after - before)]
    if changes:
        raise KilnError(f"it {' and '.join(changes)}; load the model again to take it")


def _require_batchable(session: Session) -> None:
    """MLServer joins requests and splits responses along the first axis, and checks no shape."""
    inputs = session.get_inputs() + session.get_overridable_initializers()
    for port in inputs:
        if [isinstance(size, str) for size in port.shape] != [True] + [False] * len(port.shape[1:]):
            raise KilnError(
                f"max_batch_size needs inputs whose first dimension alone is open, and "
                f"'{port.name}' has the shape {port.shape}"
            )
    for port in session.get_outputs():
        if not any(port.shape[:1] == each.shape[:1] for each in inputs):
            raise KilnError(
                f"max_batch_size needs outputs whose first dimension is that of an input, and "
                f"'{port.name}' has the shape {port.shape}"
            )


class KilnModel(MLModel):
    """Serves one bundle at a time, while a thread of its own looks for the next.

    A swap replaces one reference. Each request reads that once, so it runs wholly on one bundle,
    and a bundle is closed when its last request has ended.
    """

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        self._stopped = threading.Event()
        self._last_feed: dict[str, Array] | None = None

    async def load(self) -> bool:
        self._metrics = Metrics(self.name, self.version)
        try:
            self._options = options_of(self.settings)
            self._source = source_of(self.settings, self._options)
            self._trust = trusted_keys(self.settings, self._options)
            self._loaded = await asyncio.to_thread(self._open_newest)
        except (KilnError, OSError) as error:
            raise MLServerError(f"model '{self.name}': {error}", 422) from None
        copy = self._loaded.copy
        logger.info("Serving %s, whose digest is %s.", copy.version.name, copy.digest)
        if self._options.tag is not None and self._trust is None:
            logger.warning("Without 'trust', whoever can move the tag can run code in this server.")
        self.inputs = metadata_of(self._loaded.session.get_inputs())
        self.outputs = metadata_of(self._loaded.session.get_outputs())
        self.settings.platform = self.settings.platform or "kiln"
        self._runs = ThreadPoolExecutor(self._options.concurrency, "kiln-run")
        if self._options.poll_seconds > 0:
            # The context gives the model's name to the thread's lines in the log.
            run = contextvars.copy_context().run
            threading.Thread(target=run, args=(self._follow, copy.version), daemon=True).start()
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        try:
            return await asyncio.wrap_future(self._runs.submit(self._answer, payload))
        except KilnError as error:
            raise InferenceError(str(error)) from None

    async def unload(self) -> bool:
        # Requests may still be waiting, so the bundle and the threads end with this object.
        self._stopped.set()
        return True

    def _answer(self, request: InferenceRequest) -> InferenceResponse:
        loaded = self._loaded
        session = loaded.session
        ports = session.get_inputs() + session.get_overridable_initializers()
        feed = decode_inputs(request.inputs, ports)
        names = [output.name for output in request.outputs or session.get_outputs()]
        arrays = session.run(names, feed)
        self._last_feed = feed
        return InferenceResponse(
            model_name=self.name,
            model_version=self.version,
            parameters=Parameters(kiln_digest=loaded.copy.digest),
            outputs=list(map(encode_output, names, arrays)),
        )

    def _open(self, version: Version, similar: Copy | None) -> _Loaded:
        copy = self._source.fetch(version, similar)
        options = self._options
        try:
            session = load(
                copy.path,
                threads=options.threads,
                gpu=options.gpu,
                trust=self._trust,
                shared_weights=shared_weights_of(self.settings, options),
            )
        except KilnError as error:
            raise KilnError(str(error).replace(copy.path, version.name)) from None
        if session.get_states():
            raise KilnError("it was compiled with --state, and requests carry no state")
        if self.settings.max_batch_size > 1 and self.settings.max_batch_time > 0:
            _require_batchable(session)
        return _Loaded(session, copy)

    def _open_newest(self) -> _Loaded:
        """While a tag names a bad bundle, a server that starts serves the last good one too."""
        refusals = []
        for version in self._source.versions():
            try:
                return self._open(version, None)
            except KilnError as error:
                refusals.append(_reason(version, error))
                self._metrics.refusals.inc()
                logger.error("Refused a bundle: %s", refusals[-1])
        raise KilnError(refusals[0])

    def _swap_to(self, version: Version) -> Version:
        """Returns the version that is then served. If it raises, the old bundle stays."""
        old = self._loaded
        new = self._open(version, old.copy)
        if new.copy.digest == old.copy.digest:
            return new.copy.version
        _require_same_interface(old.session, new.session)
        # This also sets up the new bundle's memory, so that no request waits for that.
        if self._last_feed is not None:
            try:
                new.session.run(None, self._last_feed)
            except KilnError as error:
                raise KilnError(f"it fails on a request that was answered: {error}") from None
        self._loaded = new
        self._metrics.swaps.inc()
        logger.info("Swapped to %s, whose digest is %s.", version.name, new.copy.digest)
        return new.copy.version

    def _follow(self, served: Version) -> None:
        """Polls the source until the model is unloaded. No failure ends this."""
        interval = self._options.poll_seconds
        refused, delay, retry_time, trouble = None, interval, 0.0, None
        while not self._stopped.wait(interval):
            try:
                version = self._source.versions()[0]
            except Exception as error:
                self._metrics.poll_failures.inc()
                if str(error) != trouble:
                    logger.error("Cannot look for a new bundle: %s", error)
                trouble = str(error)
                continue
            trouble = None
            if version != refused:
                refused, delay, retry_time = None, interval, 0.0
            if version == served or time.monotonic() < retry_time:
                continue
            try:
                served, refused = self._swap_to(version), None
            except Exception as error:
                # The cause may pass, as when the disk is full or a key is not yet trusted.
                refused, delay = version, min(2 * delay, _LONGEST_RETRY_SECONDS)
                retry_time = time.monotonic() + delay
                self._metrics.refusals.inc()
                digest = self._loaded.copy.digest
                logger.error("Refused a bundle, and kept %s: %s", digest, _reason(version, error))
