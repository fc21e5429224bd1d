"""Apply and Undo: writes the settings of "what if" to the config file, and has it reloaded.

The file is changed only while it says what the daemon runs, so that Apply neither overwrites an
edit nor puts one into effect.

`config.editing` does the writing. It is imported where it is used, because it loads tomlkit, which
a daemon whose settings nobody tries should not pay for.
"""

import asyncio
import secrets
import tomllib
from collections import deque
from pathlib import Path
from typing import NamedTuple

from unflap import InputError
from unflapd.config import Config
from unflapd.config.loading import BYTE_ORDER_MARK, read_config
from unflapd.engine import Engine, fingerprint
from unflapd.history.documents import Document
from unflapd.runtime.reloading import Reloader
from unflapd.text.logs import log
from unflapd.web.present import Present
from unflapd.web.settings import Revision, Typed, revise, revised_config

COPY_NAME = "config-before-apply.toml"  # in the state folder

_MOST_UNDOS = 20
_NAMED_REGIONS = 8
_NO_FILE = "this process does not write its config"


class _Applied(NamedTuple):
    id: str
    description: str
    before: str
    after: str
    config: Config  # that came of it


class Editor:
    def __init__(self, present: Present, reloader: Reloader | None) -> None:
        """Without a reloader that knows its file, it only offers text to paste."""
        self._present = present
        self._reloader = reloader
        self._applied: deque[_Applied] = deque(maxlen=_MOST_UNDOS)

    def status(self) -> Document:
        status: Document = {"failure": "", "reloads": 0, "can_reload": False, "applied": None}
        if self._reloader:
            status["failure"] = self._reloader.failure
            status["reloads"] = self._reloader.reloads
            status["can_reload"] = self._reloader.path is not None
        last = self._last_applied()
        if last:
            status["applied"] = {"id": last.id, "description": last.description}
        return status

    async def preview(self, region: str, typed: Typed) -> Document:
        """What Apply would write and whom that concerns, or what keeps it from writing."""
        engine = self._engine
        revisions = revise(engine, typed)
        tables, obstacle = await asyncio.to_thread(self._draft, revisions)
        return {
            "version": _version(engine),
            "paste": "\n".join(tables),
            "obstacle": obstacle,
            "shared": [self._sharing(region, revision) for revision in revisions],
        }

    async def apply(self, typed: Typed, version: str) -> None:
        """`version` is from the preview."""
        reloader, path = self._file()
        async with reloader.lock:
            if version != _version(self._engine):
                raise InputError("the settings have changed since you tried these; try them again")
            revisions = revise(self._engine, typed)
            if not revisions:
                raise InputError("these are the settings already")
            config = revised_config(reloader.current, revisions)
            await asyncio.to_thread(reloader.check, config)
            before = await asyncio.to_thread(self._read)
            after, _ = await asyncio.to_thread(_edit, before, revisions)
            await _switch(reloader, path, before, after)
            description = "; ".join(revision.describe() for revision in revisions)
            applied = _Applied(secrets.token_hex(6), description, before, after, reloader.current)
            self._applied.append(applied)
            log.info("applied from the page", change=description)

    async def undo(self, applied_id: str) -> None:
        reloader, path = self._file()
        async with reloader.lock:
            last = self._last_applied()
            if last is None or last.id != applied_id:
                raise InputError("that is no longer the last change")
            await _switch(reloader, path, last.after, last.before)
            self._applied.pop()
            log.info("undone from the page", change=last.description)

    async def reload(self) -> None:
        reloader, _ = self._file()
        async with reloader.lock:
            await reloader.reload()

    @property
    def _engine(self) -> Engine:
        return self._present.engines[0]

    def _file(self) -> tuple[Reloader, Path]:
        if self._reloader is None or self._reloader.path is None:
            raise InputError(_NO_FILE)
        return self._reloader, self._reloader.path

    def _last_applied(self) -> _Applied | None:
        if self._reloader and self._applied and self._applied[-1].config == self._reloader.current:
            return self._applied[-1]
        return None

    def _read(self) -> str:
        """The file, if it says what the daemon runs. Its comments may have changed."""
        reloader, path = self._file()
        text = read_config(path)
        if reloader.load() != reloader.current:
            raise InputError(f"{path} has been edited since it was loaded; reload it first")
        return text

    def _draft(self, revisions: list[Revision]) -> tuple[list[str], str]:
        """The sources' tables as they would read, and what keeps Apply from writing them."""
        from unflapd.config.editing import check_writable, edit_source, write_source

        try:
            _, tables = _edit(self._read(), revisions)
        except InputError as error:
            tables = [edit_source(write_source(source), 0, {}).table for _, source in revisions]
            return tables, str(error)
        _, path = self._file()
        try:
            check_writable(path)
        except InputError as error:
            return tables, str(error)
        return tables, ""

    def _sharing(self, region: str, revision: Revision) -> Document:
        """The other regions that the revised source feeds."""
        feed = revision.feed
        others = []
        for other in self._present.regions():
            source_indexes = [other_feed.index for other_feed in other.feeds]
            if other.name != region and feed.index in source_indexes:
                others.append(other.name)
        return {
            "source": feed.input_name(feed.source.topic),
            "others": sorted(others)[:_NAMED_REGIONS],
            "count": len(others),
            "is_pattern": bool(feed.source.naming_levels),
        }


def _version(engine: Engine) -> str:
    return fingerprint(engine.config.sources)


def _edit(text: str, revisions: list[Revision]) -> tuple[str, list[str]]:
    """The file with these revisions, and the tables in it that have changed."""
    from unflapd.config.editing import edit_source, write_source

    if revisions and "source" not in tomllib.loads(text.removeprefix(BYTE_ORDER_MARK)):
        text += "\n" + write_source(revisions[0].feed.source)  # the default one
    tables = {}
    for revision in revisions:
        text, table = edit_source(text, revision.feed.index, revision.settings)
        is_array = not table.lstrip().startswith("[")  # which holds all sources
        place = 0 if is_array else revision.feed.index
        tables[place] = table
    return text, list(tables.values())


async def _switch(reloader: Reloader, path: Path, before: str, after: str) -> None:
    """Write the file and reload it. If it does not load, it is put back."""
    from unflapd.config.editing import rewrite_config

    copy = reloader.current.state_folder / COPY_NAME
    await asyncio.to_thread(rewrite_config, path, before, after, copy)
    try:
        await reloader.reload()
    except InputError as error:
        await asyncio.to_thread(rewrite_config, path, after, before)
        reloader.failure = ""
        raise InputError(f"{path} is as it was, since it would not reload: {error}") from None
