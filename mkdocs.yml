# The API reference, from the docstrings. The manual in docs/ is plain Markdown and needs no build.
site_name: oodis-metrics API reference
docs_dir: docs/reference
site_dir: build/reference
use_directory_urls: false
strict: true
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - metrics.md
  - inputs.md
  - evaluations.md
  - tables_and_figures.md
  - files.md
  - lightning.md
  - synthetic.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
