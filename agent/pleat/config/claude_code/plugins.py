"""The plugins that Claude Code has installed, and that the settings enable."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pleat.config.claude_code import sources
from pleat.config.claude_code.sources import Remarks, Source, items, table
from pleat.config.json_files import read_object
from pleat.errors import UsageError
from pleat_tools.support.text import listed

_MANIFEST = ".claude-plugin/plugin.json"
_NOT_USED = ("lspServers", ".lsp.json", "outputStyles", "output-styles", "userConfig", "workflows", "monitors", "bin")


@dataclass(frozen=True)
class Plugin:
    name: str
    folder: Path
    data: Path
    manifest: dict[str, Any]
    is_users: bool  # If not, only the project has enabled it.

    @property
    def variables(self) -> dict[str, str]:
        return {"CLAUDE_PLUGIN_ROOT": str(self.folder), "CLAUDE_PLUGIN_DATA": str(self.data)}

    def places(self, key: str) -> list[Path]:
        """Where its skills, commands or agents are. Only for skills does the manifest add to the usual folder."""
        named = [self.folder / each for each in items(self.manifest.get(key)) if isinstance(each, str)]
        return list(dict.fromkeys([self.folder / key] * (key == "skills" or not named) + named))

    def sections(self, key: str, usual_file: str, remarks: Remarks) -> Iterator[tuple[Path, dict[str, Any]]]:
        """Its hooks or its servers, each with the file that has them."""
        listed_parts = items(self.manifest.get(key))
        names = [usual_file] * (self.folder / usual_file).is_file()
        names += (each for each in listed_parts if isinstance(each, str))
        for file in dict.fromkeys(self.folder / name for name in names):
            try:
                given = read_object(file)
                yield file, table(given, key) if key in given else given
            except UsageError as error:
                remarks.left_out.append(f"Left out: {error}")
        yield from (
            (self.folder / _MANIFEST, table(each, key) or each) for each in listed_parts if isinstance(each, dict)
        )


def enabled(settings: list[Source], folders: list[Path], remarks: Remarks) -> list[Plugin]:
    home, found = sources.home() / "plugins", []
    wanted = {id: is_on for source in settings for id, is_on in source.table("enabledPlugins").items()}
    installed = table(sources.read_if_there(home / "installed_plugins.json", remarks), "plugins") if wanted else {}
    for id in (id for id, is_on in wanted.items() if is_on):
        installs = [table(each) for each in items(installed.get(id))]
        here = (each for each in installs if each.get("projectPath") in (None, *map(str, folders)))
        folder = next((Path(str(each.get("installPath"))) for each in here), None)
        if not folder or not folder.is_absolute() or not folder.is_dir():
            remarks.left_out.append(
                f"The plugin {id} is left out, with any hooks: Claude Code has not installed it here."
            )
            continue
        manifest = sources.read_if_there(folder / _MANIFEST, remarks)
        name = str(manifest.get("name") or id.partition("@")[0])
        is_users = any(each.table("enabledPlugins").get(id) for each in settings if each.scope != "project")
        found.append(Plugin(name, folder, home / "data" / re.sub(r"[^\w-]", "-", id), manifest, is_users))
        if rest := [part for part in _NOT_USED if part in manifest or (folder / part).exists()]:
            remarks.unused.append(f"These parts of the plugin {id} are not used: {listed(rest)}.")
    return found
