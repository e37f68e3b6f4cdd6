"""Logs as a run's dataset. Loads without torch or pandas."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from zipfile import BadZipFile

from offpath_bench.data.logs.dataset import Logs, Steps
from offpath_bench.data.logs.encoding import Encoding
from offpath_bench.data.logs.locations import listed_paths, locate, shown
from offpath_bench.data.logs.provenance import Provenance
from offpath_bench.data.logs.reading import Reading, checked_reading
from offpath_bench.support.errors import UserError
from offpath_bench.support.files import digest, slug
from offpath_bench.tasks.catalog import NO_TASK, find_task
from offpath_bench.tasks.spaces import Spaces

if TYPE_CHECKING:
    from offpath_bench.data.logs.sources import LogSource

# How the first release read every source.
FIRST_READING = {"ends": "cut", "layout": "steps"}
# The source of logs that came as a DataFrame or as arrays.
IN_MEMORY = "<in memory>"


@dataclass(frozen=True, kw_only=True)
class LogsRecipe:
    """The checksum, spaces and encoding identify it. The rest says how to read it, and what it holds."""

    sha256: str
    spaces: Spaces
    encoding: Encoding = field(default_factory=Encoding)
    source: str | list[str] = field(compare=False)
    reading: dict[str, Any] = field(compare=False)
    task: str = field(compare=False)
    # A file with the checked steps, which is read in place of the source.
    copy: str | None = field(default=None, compare=False)
    mean_return: float = field(compare=False)
    longest_episode: int = field(compare=False)
    observation_names: list[str] = field(compare=False)
    action_names: list[str] = field(compare=False)
    # Empty for logs without action masks.
    mask_names: list[str] = field(default_factory=list, compare=False)
    has_reward: bool = field(default=True, compare=False)
    provenance: Provenance = field(default_factory=Provenance, compare=False)
    warnings: list[str] = field(compare=False)

    @classmethod
    def of(cls, logs: Logs, source: "LogSource", reading: Reading, task: str) -> Self:
        located = (
            [str(locate(each)) for each in listed_paths(source)]
            if isinstance(source, str | Path | list | tuple)
            else [IN_MEMORY]
        )
        return cls(
            **_facts(logs.steps),
            spaces=logs.spaces,
            source=located if len(located) > 1 else located[0],
            reading=reading.model_dump(include=set(Reading.model_fields), exclude_defaults=True),
            task=task,
            observation_names=logs.observation_names,
            action_names=logs.action_names,
            encoding=logs.encoding,
            mask_names=logs.mask_names,
            has_reward=logs.has_reward,
            provenance=logs.provenance,
            warnings=logs.warnings,
        )

    @classmethod
    def from_json(cls, stored: dict[str, Any], copy: str | None) -> Self:
        spaces, encoding = Spaces.from_json(stored["spaces"]), Encoding.from_json(stored.get("encoding"))
        settings: dict[str, Any] = stored | {"spaces": spaces, "encoding": encoding, "copy": copy}
        settings["provenance"] = Provenance.from_json(stored.get("provenance"))
        if "encoding" not in stored:
            columns = {"episode_start": [], **stored["reading"].get("columns", {})}
            settings["reading"] = stored["reading"] | FIRST_READING | {"columns": columns}
        return cls(**settings)

    def with_steps(self, steps: Steps) -> Self:
        """For other steps in the same columns, such as some of the episodes. No file holds just those."""
        return replace(self, **_facts(steps), source=IN_MEMORY, copy=None)

    @property
    def identity(self) -> dict[str, Any]:
        labels = {"encoding": asdict(self.encoding)} if self.encoding else {}
        return {"sha256": self.sha256, "spaces": self.spaces.identity, **labels}

    @property
    def reward_scale(self) -> float:
        return float(self.reading.get("reward_scale", 1))

    def reading_with(self, given: Reading) -> Reading:
        """How to read more such logs: as these were read, but for the options that were set in `given`.

        The action space is left out. New logs may lack a choice, and `conformed` puts them into this one.
        """
        own, new = dict(self.reading), given.model_dump(exclude_unset=True)
        own.pop("discrete_actions", None)
        if not (own | new).get("clip_actions") or "discrete_actions" in new:
            own = {name: value for name, value in own.items() if name not in ("action_low", "action_high")}
        return checked_reading(own | new | {"columns": own.get("columns", {}) | given.columns})

    @property
    def name(self) -> str:
        path = Path(listed_paths(self.source)[0])
        return f"{slug(path.parent.name if '*' in path.stem else path.stem)}-{digest(self.identity)[:8]}"

    def read(self) -> Steps:
        if self.copy:
            try:
                steps = Steps.load(Path(self.copy))
            except FileNotFoundError:
                raise UserError(
                    f"{self.copy} is gone; if the run's folder has moved, load it again"
                ) from None
            except (BadZipFile, EOFError, KeyError) as error:
                raise UserError(f"{self.copy} is damaged: {error}") from error
        elif self.source == IN_MEMORY:
            raise UserError("the run's training_data.npz is gone, and its logs came from no file")
        else:
            steps = read_source(
                self.source,
                Reading(**self.reading),
                self.task,
                bool(self.spaces.actions.choices),
                not self.has_reward,
            ).steps
        if steps.sha256 != self.sha256:
            raise UserError(f"{self.copy or shown(self.source)} has changed since the run was planned")
        return steps


def _facts(steps: Steps) -> dict[str, Any]:
    return {
        "sha256": steps.sha256,
        "mean_return": float(steps.returns().mean()),
        "longest_episode": int(steps.lengths.max()),
    }


def read_source(
    source: "LogSource",
    reading: Reading,
    task: str,
    discrete: bool = False,
    clones: bool = False,
    like: LogsRecipe | None = None,
) -> Logs:
    from offpath_bench.data.logs.sources import read_logs

    return read_logs(source, reading, None if task == NO_TASK else find_task(task), discrete, clones, like)
