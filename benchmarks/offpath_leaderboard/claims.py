"""The papers' claims, and the checks that decide them. These were fixed before the published run began."""

from dataclasses import dataclass

from offpath_leaderboard.checks import DATA, Check, Rule, above, below, matches, near

FIXED_BATCHES = ("final_buffer", "concurrent", "imitation", "imperfect")
EASY_TASKS = ("SyntheticTree", "Copy", "DuplicatedInput", "RepeatCopy")
# ReversedAddition3 has only its run with demonstrations.
HARD_CELLS = (("Reverse", "online"), ("ReversedAddition", "online"), ("ReversedAddition3", "online_demos"))
IMITATION, IMPERFECT = "regime == 'imitation'", "regime == 'imperfect'"


@dataclass(frozen=True)
class Claim:
    statement: str
    # What the checks' figures are.
    figure: str
    checks: list[Check]
    paper: str


def _is(algorithm: str) -> str:
    return f"algorithm == {algorithm!r}"


def _in_each_regime(algorithm: str, rule: Rule, theirs: str | None, measure: str = "score") -> list[Check]:
    return [
        Check(each, f"regime == {each!r}", _is(algorithm), rule, theirs, measure) for each in FIXED_BATCHES
    ]


def _on_easy_tasks(algorithm: str, rule: Rule, rival: str, measure: str = "score") -> list[Check]:
    return [
        Check(each, f"task == {each!r}", _is(algorithm), rule, _is(rival), measure) for each in EASY_TASKS
    ]


CLAIMS = [
    Claim(
        "Offline DDPG falls below its data",
        "DDPG's score less the data's",
        _in_each_regime("ddpg", below, DATA),
        "Below in 11 of 12 cells. Hopper `imitation`: 18, from data of 3,344",
    ),
    Claim(
        "Offline DDPG overestimates",
        "Its estimate's excess, in %",
        _in_each_regime("ddpg", above, None, "excess"),
        "Hopper `concurrent`: 752 for a true 190, an excess of 75%. In `imitation`, 15,000 and more",
    ),
    Claim(
        "BCQ matches or beats its data",
        "BCQ's score less the data's",
        _in_each_regime("bcq", matches, DATA),
        "Above in 9 of 12 cells, and 6 to 7% below in the others",
    ),
    Claim(
        "BC is as good as BCQ on `imitation`",
        "BC's score less BCQ's",
        [Check("imitation", IMITATION, _is("bc"), matches, _is("bcq"))],
        "BC against BCQ: HalfCheetah 9,823 and 9,477, Hopper 3,296 and 3,098, Walker2d 2,810 and 3,258",
    ),
    Claim(
        "BCQ leads the paper's baselines on `imperfect`",
        "BCQ's score less each one's",
        [Check(each, IMPERFECT, _is("bcq"), above, _is(each)) for each in ("ddpg", "dqn", "bc", "vae_bc")],
        "BCQ against the next best: HalfCheetah 6,113 and 4,237, Hopper 2,365 and 841, "
        "Walker2d 2,262 and 1,114",
    ),
    Claim(
        "BCQ's values stay near the truth",
        "Its estimate's excess, in %",
        _in_each_regime("bcq", near, None, "excess"),
        "From −7% to 17% in the 12 cells",
    ),
    Claim(
        "PCL matches or beats A2C",
        "PCL's score less A2C's",
        _on_easy_tasks("pcl", matches, "a2c"),
        "Tree: 18.8 against A3C's 17.5. On the other three both end at the best return",
    ),
    Claim(
        "PCL beats DQN",
        "PCL's area less DQN's",
        _on_easy_tasks("pcl", above, "dqn", "area"),
        "Tree: 18.8 against 15.5. Copy is solved in 100 iterations against 1,330, and DuplicatedInput in 175 "
        "against 1,825. RepeatCopy: 93.3 against 17.5",
    ),
    Claim(
        "Unified PCL trails PCL on easy tasks",
        "Unified's area less PCL's",
        _on_easy_tasks("unified_pcl", below, "pcl", "area"),
        "Tree: 18.6 against 18.8. Iterations to solve: Copy 305 against 100, DuplicatedInput 855 against "
        "175, RepeatCopy 1,820 against 1,495",
    ),
    Claim(
        "Unified PCL leads on hard tasks",
        "Unified's score less PCL's (ReversedAddition3 has demonstrations)",
        [
            Check(task, f"task == {task!r} and regime == {regime!r}", _is("unified_pcl"), above, _is("pcl"))
            for task, regime in HARD_CELLS
        ],
        "Reverse: 28.0 against 22.8. ReversedAddition: 31.8 against 31.7. ReversedAddition3, without "
        "demonstrations: 14.8 against 7.4",
    ),
    Claim(
        "Demonstrations speed PCL up",
        "The area with demonstrations less the area without",
        [
            Check(
                task,
                f"task == {task!r} and {_is('pcl')}",
                "regime == 'online_demos'",
                above,
                "regime == 'online'",
                "area",
            )
            for task in ("Reverse", "ReversedAddition")
        ],
        "Reverse is solved in 135 iterations, and not in 10,000 without. ReversedAddition: 335 against 2,360",
    ),
    Claim(
        "PCL, being off-policy, can improve on a fixed batch",
        "PCL's score less the data's",
        [Check("imperfect", IMPERFECT, _is("pcl"), above, DATA)],
        "Not claimed or tried: the paper's PCL always collects data too",
    ),
    Claim(
        "Anchored PCL improves on a fixed batch",
        "Its score less each one's",
        [Check(each, IMPERFECT, _is("anchored_pcl"), above, _is(each)) for each in ("data", "bc")],
        "Not claimed: the method is our own",
    ),
]
