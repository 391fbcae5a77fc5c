"""The plugins that Claude Code has installed, and that the settings enable."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pleat.config.claude_code import sources
from pleat.config.claude_code.sources import Remarks, Source, as_list, get_table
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

    def list_places(self, key: str) -> list[Path]:
        """Return where its skills, commands or agents are. The manifest replaces the usual folder, but for skills."""
        named = [self.folder / each for each in as_list(self.manifest.get(key)) if isinstance(each, str)]
        if key == "skills" or not named:
            named.insert(0, self.folder / key)
        return list(dict.fromkeys(named))

    def read_sections(self, key: str, usual_file: str, remarks: Remarks) -> Iterator[tuple[Path, dict[str, Any]]]:
        """Yield its sections of hooks or of servers, each after the file that has it."""
        listed_parts = as_list(self.manifest.get(key))
        names = [each for each in listed_parts if isinstance(each, str)]
        if (self.folder / usual_file).is_file():
            names.insert(0, usual_file)
        for file in dict.fromkeys(self.folder / name for name in names):
            try:
                given = read_object(file)
                yield file, get_table(given, key) if key in given else given
            except UsageError as error:
                remarks.left_out.append(f"Left out: {error}")
        for part in listed_parts:
            if isinstance(part, dict):
                yield self.folder / _MANIFEST, get_table(part, key) or part


def list_enabled(settings: list[Source], folders: list[Path], remarks: Remarks) -> list[Plugin]:
    """Return the plugins that the settings enable and that are installed here, and remark on the rest."""
    home = sources.get_home() / "plugins"
    found = []
    wanted = {id: is_on for source in settings for id, is_on in source.table("enabledPlugins").items()}
    installed = get_table(sources.read_if_there(home / "installed_plugins.json", remarks), "plugins") if wanted else {}
    for id, is_on in wanted.items():
        if not is_on:
            continue
        installs = [get_table(each) for each in as_list(installed.get(id))]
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
