"""Which model answers the next request: the user's own, a rung of the ladder, or a fallback during an outage."""

from pleat.compaction import seams
from pleat.config.loading import Configuration
from pleat.config.schema import Llm
from pleat.context.journal import Journal
from pleat.errors import UsageError
from pleat.models.client import ApiModel
from pleat.models.errors import ModelError
from pleat.models.model import Model
from pleat.transcript.events import ModelChosen, Notice
from pleat_tools.support.text import one_line


class ModelChoice:
    def __init__(self, journal: Journal, shown: Journal, config: Configuration, model: Model, chosen: Llm) -> None:
        """`chosen` has the settings that the user chose, which may differ from the `model`'s in their effort.

        Notices go to `shown`, the journal that the user sees. A subagent's own is not.
        """
        self._journal = journal
        self._shown = shown
        self._config = config
        self._settings = config.settings.agent_loop
        self.chosen = chosen
        self.given_model = model  # Whoever gave it closes it.
        self._opened: list[Model] = []
        self._profiles: dict[str, Llm] = {}
        self._overruled_goal = -1  # The user chose a model during the goal that was set at this event.
        self._fallback = ""  # the profile that stands in now
        self._failed: list[Llm] = []  # in the present outage
        self._retry_at = 0.0  # when the first model has said that it will answer again

    @property
    def wanted(self) -> Llm:
        """The settings for the next request."""
        return self._load_profile(self._fallback) if self._fallback else self.first_choice

    @property
    def first_choice(self) -> Llm:
        """The settings of the goal's rung, or else those that the user chose."""
        goal, ladder = self._journal.context.active_goal, self.ladder
        if goal and ladder:
            return self._resolve_rung(ladder[min(goal.rung, len(ladder) - 1)])
        return self.chosen

    @property
    def for_critic(self) -> Llm:
        """The settings of the ladder's top rung, or else those in use."""
        return self._resolve_rung(self.ladder[-1]) if self.ladder else self.wanted

    @property
    def ladder(self) -> tuple[str, ...]:
        """The rungs of the present goal. There are none once the user has chosen a model for it."""
        goal = self._journal.context.goal
        return () if goal and goal.set_at == self._overruled_goal else self._settings.ladder

    @property
    def is_on_fallback(self) -> bool:
        return bool(self._fallback)

    @property
    def has_fallback(self) -> bool:
        """Whether another profile is left to try if the next request fails."""
        return bool(self._find_next_fallback())

    def choose(self, llm: Llm) -> None:
        """Use the model that the user has named, whatever the ladder or an outage would choose."""
        self.chosen = llm
        self.end_fallback()
        if goal := self._journal.context.active_goal:
            self._overruled_goal = goal.set_at

    def restore_choices(self) -> None:
        """Choose again what the user chose earlier in this transcript, and say so. The command line overrules that."""
        before, events = self.chosen, self._journal.context.events.values()
        choices = [event for event in events if event.type == "model_chosen" and isinstance(event, ModelChosen)]
        if self._config.names_model:
            if choices and (choices[-1].name or choices[-1].effort):
                self._journal.record(ModelChosen())
            return
        try:
            for choice in choices:
                llm = self._config.model(choice.name, self.chosen) if choice.name else self.chosen
                if choice.effort:
                    llm = llm.with_effort(choice.effort)
                self.chosen = llm if choice.name or choice.effort else before
        except UsageError as error:
            self.chosen = before
            self._shown.warn(f"The model that you chose in this session cannot be used. {error}")
        if not is_same_model(self.chosen, before):
            self._shown.record(Notice(text=f"The model is {self.chosen.model}, as you chose in this session."))

    def fall_back(self, error: ModelError) -> bool:
        """Move to the next profile of `agent_loop.fallback`, and say so. Return False if none is left."""
        failed, name = self.wanted, self._find_next_fallback()
        cause = one_line(str(error), 200)
        if not name:
            if self._fallback:
                self._shown.warn(f"The profile {self._fallback} is not available either. {cause}")
            return False
        if not self._fallback:
            self._retry_at = self._journal.clock() + (error.wait or 0)
        self._failed.append(failed)
        self._fallback = name
        self._shown.warn(f"{failed.model} is not available, so the profile {name} takes over for now. {cause}")
        return True

    def end_fallback(self) -> None:
        self._fallback = ""
        self._failed.clear()

    def return_at_seam(self) -> None:
        """Go back from a fallback to the first model, if the work is at a seam and that model may answer again.

        The context is not compacted for it, since that model may still be down.
        """
        context = self._journal.context
        if self._fallback and self._journal.clock() >= self._retry_at and seams.is_at_seam(context):
            self.end_fallback()
            self._shown.record(Notice(text=f"Going back to {self.wanted.model}."))

    def open_model(self, llm: Llm) -> Model:
        """Return a connection to the model that some settings name. Any effort uses the same one."""
        for model in (self.given_model, *self._opened):
            if is_same_model(model.llm, llm):
                return model
        if len(llm.api_key) > 11:
            self._journal.secrets.add_key(llm.api_key)
        self._opened.append(ApiModel(llm))
        return self._opened[-1]

    async def close(self) -> None:
        """Close the connections that were opened here."""
        while self._opened:
            await self._opened.pop().close()

    def _find_next_fallback(self) -> str:
        """Return the first fallback profile that is neither in use nor has failed in this outage, or ""."""
        for name in self._settings.fallback:
            if not any(is_same_model(self._load_profile(name), llm) for llm in (self.wanted, *self._failed)):
                return name
        return ""

    def _resolve_rung(self, rung: str) -> Llm:
        if rung in self._config.settings.profiles:
            return self._load_profile(rung)
        return self.chosen.with_effort(rung)

    def _load_profile(self, name: str) -> Llm:
        if name not in self._profiles:
            self._profiles[name] = self._config.model(name, self.chosen)
        return self._profiles[name]

    def check_profiles(self) -> None:
        """Load every profile that may be needed, so that a missing key shows now and not in the night."""
        for name in {*self._settings.fallback, *self._settings.ladder} & self._config.settings.profiles.keys():
            self._load_profile(name)


def is_same_model(one: Llm, other: Llm) -> bool:
    """Return whether two sets of settings differ in their effort at most."""
    return one.with_effort("default") == other.with_effort("default")
