site_name: ketlearn
theme:
  name: material
  font: false
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_source: false
            heading_level: 3
            members_order: source
markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
nav:
  - index.md
  - Tutorials:
      - tutorials/variational.md
      - tutorials/mnist.md
      - tutorials/iris.md
  - Library:
      - circuits.md
      - models.md
      - kernels.md
      - torch.md
      - backends.md
      - gpu.md
      - analysis.md
      - formats.md
      - migrating.md
  - Studies:
      - command.md
      - compare.md
      - zoo.md
      - benchmark.md
      - clusters.md
  - Reference:
      - performance.md
      - limits.md
      - model-files.md
      - architecture.md
      - api.md
