"""Results without training."""

from tests.bench.support import published, record


def results_folder(out, runs, outcome):
    """`outcome` gives a run's final return, its result's fields, or None if it has not run."""
    for run in runs:
        if not run.skip_reason and (found := outcome(run)) is not None:
            fields = found if isinstance(found, dict) else {"final_return": float(found)}
            final, updates = fields["final_return"] or 0, run.cell.updates
            values = {key: fields[key] for key in ("value_estimate", "true_value") if key in fields}
            curve = [
                {
                    "updates": done,
                    "iterations": done,
                    "env_steps": 9 * done,
                    "return_mean": final * done / updates,
                }
                | values
                for done in (updates // 2, updates)
            ]
            record(run, out, curve, **fields)
    return published(runs, out)
