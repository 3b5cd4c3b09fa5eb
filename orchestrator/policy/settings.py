"""All settings, of the server and of each workspace."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import platformdirs
from pydantic import Field, PrivateAttr, model_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from orchestrator.agent.errors import Refusal
from orchestrator.policy import languages
from orchestrator.policy.egress import EgressSettings
from orchestrator.policy.history import HistorySettings
from orchestrator.policy.kubernetes import CLAIMS, KubernetesSettings
from orchestrator.policy.languages import LanguageSettings
from orchestrator.policy.permissions import PermissionSettings
from orchestrator.policy.plugins import PluginSettings
from orchestrator.policy.protection import ProtectionSettings
from orchestrator.policy.sandbox import SandboxSettings
from orchestrator.policy.search import SearchSettings
from orchestrator.policy.serving import ServingSettings
from orchestrator.policy.values import Location, Seconds
lazy from orchestrator.policy.sources import Sources


def default_config() -> Path:
    return platformdirs.user_config_path("fumehood") / "config.yaml"


class Settings(
    KubernetesSettings,
    LanguageSettings,
    PluginSettings,
    SearchSettings,
    EgressSettings,
    HistorySettings,
    PermissionSettings,
    ProtectionSettings,
    ServingSettings,
    SandboxSettings,
    BaseSettings,
):
    model_config = SettingsConfigDict(env_prefix="FUMEHOOD_", env_ignore_empty=True, extra="forbid")

    workspace: Location = Field(default_factory=Path.cwd, description="The project. Default: this folder.")
    workspaces: dict[str, dict[str, Any]] = Field({}, description="Several projects, each by name.")
    config: Location | None = Field(None, description="The YAML settings file.")
    state_dir: Location = Field(
        default_factory=lambda: platformdirs.user_state_path("fumehood"),
        description="Where Fumehood keeps its keys and its records.",
    )
    log_level: Literal["debug", "info", "warning", "error"] = Field("info", description="Least level to log.")
    idle_timeout: Seconds = Field(
        1800, description="A session with nothing running ends after this long unused."
    )
    max_age: Seconds = Field(86400, description="A session ends at this age, whatever it runs.")
    spares: int = Field(1, ge=0, le=64, description="Never-used sandboxes kept ready for new sessions.")

    # `load` fills these in.
    _flags: dict[str, Any] = PrivateAttr({})
    _has_file: bool = PrivateAttr(False)
    _declared: list[Place] = PrivateAttr([])
    _is_copy: bool = PrivateAttr(False)  # never a setting: a copy lies in the state folder, unprotected
    _all_private: frozenset[Path] = PrivateAttr(frozenset())

    @classmethod
    def settings_customise_sources(
        cls, settings_cls: type[BaseSettings], init_settings: PydanticBaseSettingsSource, *_: Any, **__: Any
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return (init_settings,)  # `load` orders the sources

    @model_validator(mode="after")
    def _has_audience(self) -> Self:
        if self.oauth and not (self.oauth.audience or self.server_url):
            raise ValueError("`oauth` needs an `audience`, or `server_url`, to tell this server's tokens by")
        return self

    @model_validator(mode="after")
    def _claim_is_the_workspace(self) -> Self:
        if self.claim and "workspace" not in self.model_fields_set:
            self.workspace = CLAIMS / self.claim
        return self

    @property
    def is_sent(self) -> bool:
        """Whether the workspace is a folder of this machine, of which a cluster gets a copy."""
        elsewhere = self.claim or self.is_copy or self.workspace.is_relative_to(self.clones)
        return self.engine == "kubernetes" and not elsewhere

    @property
    def keeper_state(self) -> Path:
        """Where the keeper of this workspace keeps things. No session can reach it."""
        if self.is_copy:
            return self.workspace.parent / "state"
        return self.state_dir / "workspaces" / hashlib.sha256(os.fsencode(self.workspace)).hexdigest()[:16]

    @property
    def clones(self) -> Path:
        return self.clones_dir or self.state_dir.with_name(f"{self.state_dir.name}-clones")

    @property
    def own_image(self) -> Literal["sandbox", "language"]:
        """Which of Fumehood's images commands get, unless `image` names another."""
        offered = self.toolsets if self.tools is None else self.tools
        return "language" if {languages.TOOLSET, *languages.TOOLS} & set(offered) else "sandbox"

    @property
    def is_copy(self) -> bool:
        return self._is_copy

    def for_copy(self, folder: Path) -> Settings:
        """Those of a private copy of this workspace."""
        copy = self.model_copy(update={"workspace": folder, "spares": 0, "sandbox_env_file": None})
        copy._is_copy = True
        return copy

    @property
    def declared(self) -> list[Place]:
        return self._declared

    @property
    def all_private(self) -> frozenset[Path]:
        """The server's TLS key, and the folders and secret files of every workspace declared beside this one."""
        return self._all_private.union([self.tls_key] if self.tls_key else [])

    def places(self, *, serving: bool) -> dict[str, Place]:
        """The workspaces in use. A folder that is given by its path keeps what the file declares for it."""
        chosen = self._declared
        if not (serving and chosen) or "workspace" in self.model_fields_set:
            chosen = [each for each in chosen if not each.git and each.settings.workspace == self.workspace]
        return {place.name: place for place in chosen or [Place(self.workspace.name, self)]}

    def reloaded(self) -> Settings:
        settings = load(**self._flags)
        if self._has_file and not settings._has_file:  # as when an editor is halfway through saving it
            raise Refusal(
                "INVALID_SETTING", f"{self.config} is empty or gone. To drop all settings, restart."
            )
        return settings


@dataclass(frozen=True)
class Place:
    """A workspace as the operator declared it, or one root of it."""

    name: str  # `site`, or `site/docs` for a root
    settings: Settings
    tools: list[str] | None = None
    git: str | None = None  # each caller gets a clone of this, in a folder under `settings.workspace`
    ref: str | None = None

    @property
    def names(self) -> tuple[str, str]:
        """A grant of a workspace covers all its roots."""
        return self.name, self.name.partition("/")[0]


def load(**flags: Any) -> Settings:
    """`flags` are the values given on the command line."""
    sources = Sources(flags)
    settings = sources.server()
    settings._flags, settings._has_file = flags, sources.has_file
    settings._declared = sources.places(settings)
    declared = [place.settings for place in settings._declared]
    paths = (
        path for each in declared for path in (each.workspace, each.sandbox_env_file, *each.secret_files)
    )
    private = frozenset(filter(None, paths))
    if any(each.claim and each.engine != "kubernetes" for each in (settings, *declared)):
        raise Refusal("INVALID_SETTING", "A `claim` needs `--engine kubernetes`.")
    for each in declared:
        each._all_private = private
    return settings
