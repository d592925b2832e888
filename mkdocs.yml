site_name: bayesmix
site_description: Bayesian mixture models for Python
site_dir: build/site
use_directory_urls: false  # so that the built pages work from disk, with no server
hooks: [docs/hooks.py]
exclude_docs: |
  /hooks.py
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
  - Clustering in one call: cluster.md
  - Worked examples: examples.md
  - Coming from other tools: coming-from-other-tools.md
  - Models:
      - Families and priors: models.md
      - Covariances and wide tables: covariances.md
      - Latent class analysis: latent-classes.md
      - Covariates: covariates.md
      - Trajectories: trajectories.md
      - Censored values: censoring.md
      - Unknown K: unknown-k.md
      - Your own family: your-own-family.md
      - Your own model: your-own-model.md
  - Fitting:
      - Engines: engines.md
      - Back ends: back-ends.md
      - Diagnostics: diagnostics.md
      - Large jobs: scaling.md
      - Command line: command-line.md
  - Results:
      - Assignments: assignments.md
      - Comparing models: comparing-models.md
      - Plots: plots.md
      - Reports: reports.md
      - Saved fits: saved-fits.md
  - Reference:
      - API: api.md
      - Limits: limits.md
      - Validation: validation.md
      - Performance: performance.md
      - Architecture: architecture.md
