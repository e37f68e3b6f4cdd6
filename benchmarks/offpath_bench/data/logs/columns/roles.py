"""Which of a table's columns, or of a file's arrays, hold what."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from offpath_bench.support.errors import UserError, unknown

_OBSERVATION = "(?:obs|observation|state)s?"
# Matched against a name in lower case, without its separators.
SPELLINGS = {
    "observation": _OBSERVATION,
    "next_observation": f"next{_OBSERVATION}|{_OBSERVATION}next",
    "action": "act(?:ion)?s?",
    "reward": "rew(?:ard)?s?",
    "terminated": "(?:is)?termina(?:ted|l|tion)s?",
    "truncated": "(?:is)?(?:truncated|truncation|timeout)s?",
    "done": "(?:is)?dones?",
    "episode": "(?:episode|traj|trajectory|trajectorie)s?(?:ids?|index|idx|num|number|no)?",
    "step": "(?:time)?steps?",
    "episode_start": "episodestarts?|isfirst|isinit",
}
SUSPICIOUS = {
    "observation": "obs|state",
    "next_observation": "(next|new).?(obs|state)",
    "action": "action",
    "terminated": "next.?terminat",
    "truncated": "next.?truncat",
    "done": "next.?done",
    "episode": "episode|traj|eps.?id|env(.?(id|index|idx))?$",
    "action_mask": r"(infos?\W)?(action.?mask|(valid|legal|avail(able)?).?actions)",
    "propensity": "propensit|pscore",
}
VECTORS = ("observation", "next_observation", "action")
MASKS = ("action_mask", "next_action_mask")
FLAGS = ("terminated", "truncated", "done")
IDS = ("episode", "group")
MAX_NAMES_SHOWN = 12

Given = Mapping[str, Sequence[str]]
Roles = dict[str, list[str]]


def find_roles(names: Sequence[str], given: Given, needs_reward: bool) -> Roles:
    """The names that each role has, in their order. `given` comes before the usual spellings."""
    roles = {role: _matches(names, patterns, role) for role, patterns in given.items()}
    taken = {name for each in roles.values() for name in each}
    for role, spelled in _spelled([name for name in names if name not in taken]).items():
        if role not in given:
            roles[role] = _in_order(role, spelled)
    for role in _roles_in_parts(roles):
        roles[role] = sorted(
            (name for name in names if name not in taken and _is_part(name, role)), key=natural
        )
    roles |= _outcomes_under_next(names, roles, given)
    roles = {role: found for role, found in roles.items() if found}
    for role in ("observation", "action", *["reward"] * (needs_reward and "reward" not in given)):
        if role not in roles:
            raise UserError(
                f"no column holds the {role}. The columns are {listed(names)}. "
                f"Name it with --column {role}=NAME{_advice(role, names)}"
            )
    present, used = Counter(names), Counter(name for each in roles.values() for name in each)
    if twice := [name for name in used if present[name] > 1 or used[name] > 1]:
        raise UserError(f"the column {twice[0]!r} is there twice, or is named twice")
    for role, found in roles.items():
        if role not in (*VECTORS, *MASKS, *IDS, "time") and len(found) > 1:
            raise UserError(f"the {role} is one column, and {listed(found)} are named for it")
    return roles


def has_role(names: Sequence[str], given: Given, role: str) -> bool:
    if role in given:
        return any(like(names, pattern) for pattern in given[role])
    return role in _spelled(names) or (role in VECTORS and any(_is_part(name, role) for name in names))


def count_roles(names: Sequence[str], given: Given) -> int:
    """How much a row of text looks like the header."""
    return sum(has_role(names, given, role) for role in ("observation", "action", "reward"))


def ignored(names: Sequence[str], roles: Roles) -> list[str]:
    used = {name for each in roles.values() for name in each}
    return [name for name in names if name and name not in used]


def suspicious(unused: Sequence[str], given: Given) -> dict[str, str]:
    """Ignored columns that a user may think are read, with their likely roles."""
    starts = {role: start for role, start in SUSPICIOUS.items() if role not in given}
    return {name: role for name in unused for role, start in starts.items() if re.match(start, name, re.I)}


def listed(names: Sequence[str]) -> str:
    more = len(names) - MAX_NAMES_SHOWN
    shown = ", ".join(f"{name!r:.60}" for name in names[:MAX_NAMES_SHOWN])
    return f"{shown} and {more:,} more" if more > 0 else shown or "none"


def like(names: Sequence[str], pattern: str) -> list[str]:
    """A name stands for itself, or else for the parts that are nested in it."""
    if pattern in names:
        return [pattern]
    wanted = pattern.strip().lower()
    found = [name for name in names if fnmatchcase(name.lower(), wanted)]
    return found or [name for name in names if name.lower().startswith((f"{wanted}.", f"{wanted}/"))]


def natural(name: str) -> str:
    """So that x10 follows x9."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name.lower())


def _outcomes_under_next(names: Sequence[str], roles: Roles, given: Given) -> Roles:
    """TorchRL and LeRobot keep a step's reward and flags under `next`. Other flags come too late."""
    nested = {
        role: [name for name in names if re.fullmatch(f"next[./]{role}", name)] for role in ("reward", *FLAGS)
    }
    if not nested["reward"] or roles.get("reward", nested["reward"]) != nested["reward"]:
        return {}
    outcomes = nested if any(nested[flag] for flag in FLAGS) else {"reward": nested["reward"]}
    return {role: found for role, found in outcomes.items() if role not in given}


def _roles_in_parts(roles: Roles) -> list[str]:
    """Those that may be nested, as in obs/arm and obs/object."""
    absent = [role for role in VECTORS if role not in roles]
    return [role for role in absent if role != "next_observation" or "observation" in absent]


def _is_part(name: str, role: str) -> bool:
    parent, *parts = re.split("[./]", name.lower())
    return bool(parts and re.fullmatch(SPELLINGS[role], re.sub(r"[\W_]", "", parent)))


def _advice(role: str, names: Sequence[str]) -> str:
    if list(names) == [str(position) for position in range(len(names))]:
        return ". The header is missing, so the columns' names are their positions from 0"
    if role == "reward":
        return ". For a cost, add --reward-scale -1. For demonstrations without one, give --column reward="
    return ""


def _spelled(names: Sequence[str]) -> dict[str, list[tuple[int | None, str, str]]]:
    """The number, the stem and the name of each column that is spelled like a role."""
    found = defaultdict(list)
    for name in names:
        if parts := re.fullmatch(r"([a-z]+)([0-9]{0,9})", re.sub(r"(?<![0-9])[\W_]+|\W+$", "", name.lower())):
            stem, number = parts.groups()
            for role, spelling in SPELLINGS.items():
                if re.fullmatch(spelling, stem) and (not number or role in VECTORS):
                    found[role].append((int(number) if number else None, stem, name))
    return found


def _in_order(role: str, found: list[tuple[int | None, str, str]]) -> list[str]:
    numbers, stems, names = zip(*sorted(found, key=lambda each: each[0] or 0), strict=True)
    advice = f"Choose with --column {role}=NAMES"
    if len(found) > 1 and (None in numbers or len(set(stems)) > 1 or len(set(numbers)) < len(found)):
        raise UserError(f"it is not clear which of {listed(names)} hold the {role}. {advice}")
    for expected, number, name in zip(range(numbers[0] == 1, len(found) + 1), numbers, names, strict=False):
        if number not in (None, expected):
            raise UserError(f"the {role} has no column number {expected}, before {name!r}. {advice}")
    return list(names)


def _rejoined(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """The command line splits a name such as "Pulse, bpm" at its comma."""
    with_commas = {re.sub(r"\s*,\s*", ",", name): name for name in names if "," in name}
    joined: list[str] = []
    for pattern in patterns:
        whole = with_commas.get(f"{joined[-1]},{pattern}") if joined and joined[-1] not in names else None
        joined[len(joined) - bool(whole) :] = [whole or pattern]
    return joined


def _matches(names: Sequence[str], patterns: Sequence[str], role: str) -> list[str]:
    found = []
    for pattern in _rejoined(names, patterns):
        if not (matching := like(names, pattern)):
            negated = role == "reward" and pattern.startswith("-")
            advice = ". To negate a cost, give --reward-scale -1" if negated else ""
            raise UserError(f"for the {role}: {unknown('column', pattern, names or [''])}{advice}")
        found += sorted(matching, key=natural)
    return found
