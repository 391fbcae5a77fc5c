from pathlib import Path
from typing import Literal

from pleat_tools.editing.notes import KINDS, Notes
from pleat_tools.editing.replacing import replace_text
from pleat_tools.support import files
from pleat_tools.tool import Access, Env, Output, Tool, ToolError

_ARGUMENTS = {
    "create": ("file_text",),
    "str_replace": ("old_str", "new_str"),
    "insert": ("insert_line", "insert_text"),
    "rename": ("new_path",),
}


class Memory(Tool):
    """Notes kept across sessions, as /memories/KIND/topic.md. KIND: constants (always loaded), factual,
    experiential, working (expires). One topic a note; rewrite it when the facts change."""

    tool_name = "memory"
    about = "path"
    harmless = True
    checks_access = True

    command: Literal["view", "create", "str_replace", "insert", "delete", "rename"]
    path: str = "/memories"
    file_text: str | None = None
    old_str: str | None = None
    new_str: str = ""
    insert_line: int | None = None
    insert_text: str | None = None
    new_path: str | None = None

    async def run(self, env: Env) -> Output:
        taken = ("command", "path", *_ARGUMENTS.get(self.command, ()))
        if unused := [name for name, value in self if value and name not in taken]:
            raise ToolError(f"{self.command} does not take {', '.join(unused)}. It takes {', '.join(taken[1:])}.")
        affected = () if self.command == "view" else env.notes.list_affected(self.path, self.new_path, self.file_text)
        arguments = self.model_dump_json(exclude_defaults=True)
        await env.allow(Access("use", self.tool_name, arguments, harmless=True, notes=affected))
        with env.notes.locked():
            if self.command == "create":
                self._refuse_to_replace_unseen(env)
            return Output(text=self._apply(env.notes), summary=self.command)

    def _refuse_to_replace_unseen(self, env: Env) -> None:
        """Raise ToolError if a new note would drop lines of an old one that the model has not been shown."""
        text = self.file_text or ""
        kept = set(text.casefold().split("\n"))
        for name in env.notes.list_replaced(self.path, text):
            old = files.load_text(env.notes.locate(name), "replace").split("\n")
            if env.host.unseen_lines("\n".join(line for line in old if line.casefold() not in kept)):
                raise ToolError(f"Refused: this would replace {name}, which you have not seen whole. View it first.")

    def _apply(self, notes: Notes) -> str:
        """Carry out the command, and return the reply."""
        path = notes.locate(self.path)
        match self:
            case Memory(command="view") if path.is_dir() or path.name in KINDS:
                return "\n".join(notes.index(notes.name(path).removesuffix("/."))) or "No notes."
            case Memory(command="create", file_text=str(text)):
                return notes.write(self.path, text)
            case Memory(command="delete"):
                return notes.delete(self.path)
            case Memory(command="create"):
                raise ToolError("create needs file_text.")
        if not path.is_file():
            raise ToolError(f"There is no note {self.path}.")
        return self._apply_to_note(notes, path)

    def _apply_to_note(self, notes: Notes, path: Path) -> str:
        """Carry out a command that needs an existing note, and return the reply."""
        match self:
            case Memory(command="view"):
                return files.load_text(path)
            case Memory(command="str_replace", old_str=str(old)) if old:
                edited, _ = replace_text(files.load_text(path).encode(), old, self.new_str)
                return notes.write(self.path, edited.decode())
            case Memory(command="insert", insert_line=int(line), insert_text=str(text)):
                lines = files.load_text(path).split("\n")
                if not 0 <= line <= len(lines):
                    raise ToolError(f"insert_line must be from 0 to {len(lines)}.")
                return notes.write(self.path, "\n".join([*lines[:line], text.removesuffix("\n"), *lines[line:]]))
            case Memory(command="rename", new_path=str(name)):
                if (target := notes.locate(name)).exists():
                    raise ToolError(f"{name} already exists.")
                target.parent.mkdir(parents=True, exist_ok=True)
                return f"Renamed to {notes.name(path.rename(target))}."
        raise ToolError(f"{self.command} needs {' and '.join(_ARGUMENTS[self.command])}.")
