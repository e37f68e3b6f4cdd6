"""The `offpath` command, with a benchmark so small that its times mean nothing. For checks without a GPU."""

from offpath_bench.__main__ import main
from offpath_bench.speed import benchmark, contests

if __name__ == "__main__":
    sizes = {"paper": {"hidden": [8], "batch_size": 8}, "quick": {"hidden": [8], "batch_size": 4}}
    benchmark.MLP_SIZES = benchmark.LSTM_SIZES = sizes
    benchmark.EVALUATIONS = {"toy": ("quick", 2, {"value_pairs": 2, "value_steps": 3})}
    contests.DATASET_STEPS = 200
    main()
