"""What the commands print of a source, and of a policy that learned from one."""

from typing import Any

from offpath_bench.data.logs.columns.roles import listed
from offpath_bench.support.console import say, show_table, warn
from offpath_bench.tasks.spaces import Actions

ORIGINS = {
    "task": "from the task",
    "option": "from the options",
    "file": "from the file",
    "assumed": "assumed",
}


def show_ledger(summary: dict[str, Any]) -> None:
    ledger = summary["ledger"]
    entries = [
        ("read", ledger["read"]),
        *((f"left out: rows {each['reason']}", each) for each in ledger["left_out"]),
        ("transitions made", ledger["transitions"]),
    ]
    rewarded = summary["has_reward"]
    lines = [
        (name, f"{each['rows']:,}", f"{each['reward']:,.6g}" if rewarded else "") for name, each in entries
    ]
    show_table(["", "rows", "reward"], lines, numbers=["rows", "reward"])
    if rewarded:
        say(f"The mean return that training sees is {summary['training_mean_return']:,.6g}.")


def show_summary(summary: dict[str, Any], actions: Actions) -> None:
    show_ledger(summary)
    facts = {
        "steps": "{steps:,}",
        "episodes": "{episodes:,}: {terminated:,} terminated, {truncated:,} cut off",
        "length": "mean {mean_length:,.1f}, from {min_length:,} to {max_length:,}",
    }
    logged = (
        "mean {mean_return:,.6g}, deviation {std_return:,.3g}, from {min_return:,.6g} to {max_return:,.6g}"
    )
    if not summary["has_reward"]:
        facts["return"] = "none is logged, so only cloning can learn from it"
    elif summary["dropped"]:
        facts["return"] = "mean {training_mean_return:,.6g}; with the cut-off rows, " + logged
    else:
        facts["return"] = logged
    lines = {name: text.format(**summary) for name, text in facts.items()} | {
        "observation": summary["observations"] and listed([each["name"] for each in summary["observations"]]),
        "images": ", ".join(
            f"{name!r}, {' × '.join(map(str, shape))}" for name, shape in summary["images"].items()
        ),
        "actions": f"{actions} ({ORIGINS[summary['action_space']['from']]})",
        "labels": summary["action_labels"]
        and listed([" ".join(map(str, each)) for each in summary["action_labels"]]),
        "mask": summary["action_mask"] and listed(summary["action_mask"]),
        "groups": summary["groups"] and f"{summary['groups']:,}",
        "propensity": summary["has_propensities"] and "logged",
        "constant": listed(summary["constant_columns"]),
        "ignored": listed(summary["ignored_columns"]),
    }
    say("\n" + "".join(f"{name:<12}{text}\n" for name, text in lines.items() if text))
    ranges = [(repr(each["name"]), f"{each['min']:g}", f"{each['max']:g}") for each in summary["actions"]]
    show_table(["action", "min", "max"], ranges, numbers=["min", "max"])
    for warning in summary["warnings"]:
        warn(warning)
