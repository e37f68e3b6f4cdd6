site_name: Offpath
site_description: Reinforcement learning from data that another policy collected
# So that the built pages can be opened from a folder, without a server.
use_directory_urls: false
hooks: [docs/site_files.py]

theme:
  name: readthedocs
  # It would be fetched from the network. Pygments colours the code as the site is built.
  highlightjs: false
extra_css: [docs/site.css]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - tables
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [components, benchmarks]
          options:
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            docstring_section_style: list
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home: README.md
  - Tutorials:
      - A loss in your own pipeline: docs/tutorial_loss.md
      - A matrix and its leaderboard: docs/tutorial_matrix.md
      - From logs to a decision: docs/tutorial.md
  - The losses:
      - What they share: docs/losses.md
      - PCL: docs/pcl.md
      - Anchored PCL: docs/anchored_pcl.md
      - BCQ: docs/bcq.md
      - Batches and paths: docs/batches.md
      - Sequence models: docs/sequence_models.md
      - Images: docs/images.md
      - Hydra: docs/hydra.md
  - Your own logs:
      - Reading them: docs/reading_logs.md
      - Training and exporting: docs/own_logs.md
      - Choosing a policy: docs/select.md
      - Judging a policy: docs/estimates.md
  - Experiments:
      - The harness: docs/harness.md
      - Tasks and algorithms: docs/catalogue.md
      - The training loop: docs/training.md
      - Long runs: docs/long_runs.md
      - Reports: docs/report.md
  - Measurements:
      - The leaderboard: leaderboard/README.md
      - Other results: docs/results.md
      - Speed: docs/speed.md
  - API reference:
      - Losses: docs/reference/losses.md
      - Parts of the library: docs/reference/library.md
      - The harness: docs/reference/harness.md
  - The code:
      - Design: docs/design.md
      - Contributing: CONTRIBUTING.md
