site_name: bayesmix
site_description: Bayesian mixture models for Python
site_dir: build/site
use_directory_urls: false  # so that the built pages work from disk, with no server
hooks: [docs/hooks.py]
exclude_docs: |
  /*.py
  /figures/*.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the pages fetch nothing
  features: [navigation.sections, navigation.footer, content.code.copy]

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/docstrings.py]
            docstring_style: numpy
            docstring_options: {warn_missing_types: false}
            docstring_section_style: list
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_bases: false
            show_source: false
            separate_signature: true
            line_length: 90
            merge_init_into_class: true
            members: false

nav:
  - Start: index.md
  - Tutorial: tutorial.md
  - Worked examples: examples.md
  - How to:
      - Prepare the data: how-to/prepare-data.md
      - Cluster a table: how-to/cluster.md
      - Build a model: how-to/build-a-model.md
      - Set and check priors: how-to/priors.md
      - Fit a wide table: how-to/wide-tables.md
      - Leave K unknown: how-to/unknown-k.md
      - Compare models: how-to/compare-models.md
      - Run a latent class analysis: how-to/latent-classes.md
      - Judge diagnostic tests: how-to/diagnostic-tests.md
      - Fit a survey sample: how-to/surveys.md
      - Fit regressions: how-to/regressions.md
      - Fit trajectories: how-to/trajectories.md
      - Follow classes over time: how-to/transitions.md
      - Compare groups, and nest rows in units: how-to/groups.md
      - Fit censored values: how-to/censored-values.md
      - Fit skew, error bars, cuts and bins: how-to/instruments.md
      - Fit large data: how-to/large-data.md
      - Judge the assignments: how-to/assignments.md
      - Write a report: how-to/report.md
      - Save and load a fit: how-to/save-a-fit.md
      - Fit your own model: how-to/your-own-model.md
      - Write your own family: how-to/your-own-family.md
  - Reference:
      - Input files: reference/files.md
      - Tables: reference/data.md
      - Families and priors: reference/families.md
      - Engines: reference/engines.md
      - Back ends: reference/back-ends.md
      - Model selection: reference/selection.md
      - Findings: reference/findings.md
      - Plots and reports: reference/plots.md
      - Command line: reference/command-line.md
      - File format: reference/file-format.md
      - Coming from other tools: reference/other-tools.md
      - Limits: reference/limits.md
      - Validation: reference/validation.md
      - Performance: reference/performance.md
      - API: reference/api.md
  - Project:
      - Changelog: CHANGELOG.md
      - Architecture: architecture.md
