site_name: ntnindex
use_directory_urls: false  # so that site/index.html works without a server
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - toc: { permalink: true }
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            # Docstrings also list the keywords that **options accepts.
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            filters: ["!^_", "^__call__$"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - tutorial.md
  - Explanation: [concepts.md, ntn.md, architecture.md]
  - How-to guides:
      - how-to/product-search.md
      - how-to/sync.md
      - how-to/custom-features.md
      - how-to/pairs.md
      - how-to/duplicates.md
      - how-to/video.md
      - how-to/evaluation.md
      - scaling.md
  - Reference:
      - commands.md
      - collections.md
      - metadata.md
      - inputs.md
      - recipes.md
      - indexes.md
      - coding.md
      - compact.md
      - limits.md
      - format.md
  - Python API:
      - Overview: api.md
      - api/collections.md
      - api/workflows.md
      - api/indexes.md
      - api/features.md
      - api/coding.md
      - api/errors.md
  - Measurements: [benchmarks.md, paper.md]
