from typing import Self

from pydantic import ConfigDict, Field, model_validator

from pleat_tools.editing import notebooks, writing
from pleat_tools.editing.replacing import replace_text
from pleat_tools.support import files
from pleat_tools.support.values import Value
from pleat_tools.tool import Access, Env, Output, Tool, ToolError

MOST_FAULTS = 3


class Edit(Value):
    model_config = ConfigDict(extra="forbid")

    old_text: str = Field(min_length=1)
    new_text: str
    replace_all: bool = False


class EditFile(Tool):
    """Replace old_text, which must match exactly once, with new_text. For several changes to a file give edits
    instead, applied in order, all or none."""

    tool_name = "edit_file"
    about = "path"
    checks_access = True

    path: str
    edits: list[Edit] = Field(default_factory=list)
    old_text: str = ""
    new_text: str | None = None
    replace_all: bool = False

    @model_validator(mode="after")
    def _require_one_form(self) -> Self:
        has_only_a_list = self.edits and not self.old_text and not self.new_text
        has_only_one_edit = not self.edits and self.old_text and self.new_text is not None
        if not has_only_a_list and not has_only_one_edit:
            raise ValueError("give either edits, or old_text and new_text")
        return self

    async def run(self, env: Env) -> Output:
        path = env.workspace.resolve(self.path)
        if not env.workspace.is_inside(path) or env.workspace.is_hidden(path):
            await env.allow(Access("read", str(path)))  # a failed match quotes the file
        old = files.load(path)
        known = env.workspace.seen.get(env.workspace.name(path)) in (None, files.digest(old))
        if notebook := notebooks.parse_notebook(path, old):
            cells, line = self._apply_edits(notebook.text.encode(), is_a_notebook=True)
            new = notebook.serialize(cells.decode())
        else:
            new, line = self._apply_edits(files.as_utf8(old))
        return await writing.change(env.workspace, env.allow, path, old, new, line, known)

    def _apply_edits(self, text: bytes, is_a_notebook: bool = False) -> tuple[bytes, int]:
        """Return the edited text, and the line of the first change.

        Every edit is tried before any failure is raised, so that one reply can mend them all.
        """
        edits = self.edits or [Edit(old_text=self.old_text, new_text=self.new_text or "")]
        lines: list[int] = []
        faults: list[str] = []
        for n, each in enumerate(edits, 1):
            try:
                writing.refuse_placeholders(each.old_text, text)
                added = notebooks.find_added_lines(text) if is_a_notebook else ()
                text, line = replace_text(
                    text, each.old_text, each.new_text, each.replace_all or self.replace_all, added
                )
                lines.append(line)
            except ToolError as error:
                if len(edits) == 1:
                    raise
                faults.append(f"Edit {n}: {error}" if len(faults) < MOST_FAULTS else f"Edit {n} fails too.")
        if faults:
            raise ToolError("\n".join([f"None of the {len(edits)} edits was made.", *faults]))
        return text, min(lines)
