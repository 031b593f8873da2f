site_name: ketlearn
use_directory_urls: false  # so that the links also work from a folder
exclude_docs: |
  *.py
  *.pyc
validation:
  omitted_files: warn
  anchors: warn
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Switch to dark}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Switch to light}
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
            docstring_style: numpy
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            docstring_section_style: list
            extensions: [griffe_inherited_docstrings]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            filters:
              - "!^_"
              - "^__call__$"
              # Methods that only ketlearn's own parts, or another library, call.
              - "!^(execute|extra_repr|preprocess_transforms|setup_execution_config|supports_derivatives)$"
              - "!^(afford|arguments|attach|descend|objective|on|on_device|on_qubits|runner|without_shots)$"
              - "!^(angles|check_constants|check_structure|checked_rows|holds|is_stationary|replaced|widened)$"
            line_length: 80
            show_bases: false
            show_labels: false
hooks: [docs/formulas.py, docs/gallery.py]
extra_css: [site.css, gallery.css]
markdown_extensions:
  - attr_list
  - pymdownx.arithmatex:
      generic: true
      inline_syntax: [dollar]
      block_syntax: [dollar]
  - pymdownx.details
  - pymdownx.superfences
  - toc:
      permalink: true
nav:
  - Start: index.md
  - Concepts: concepts.md
  - Gallery:
      - All examples: gallery.md
      - Tutorials:
          - gallery/variational_classifier.md
          - gallery/mnist_kernel.md
          - gallery/iris.md
          - gallery/table_to_verdict.md
      - Models:
          - gallery/hybrid_network.md
          - gallery/measured_pooling.md
          - gallery/anomaly_detection.md
          - gallery/reinforcement_learning.md
          - gallery/forecast.md
          - gallery/recurrent_model.md
          - gallery/born_machine.md
          - gallery/differential_equation.md
      - Quantum data:
          - gallery/autoencoder.md
          - gallery/spin_chain_phases.md
      - Towards a device:
          - gallery/model_for_a_device.md
          - gallery/wide_circuit.md
  - Circuits:
      - circuits.md
      - readouts.md
      - measurement.md
      - matrices.md
  - Models:
      - models.md
      - kernels.md
      - torch.md
      - generative.md
      - forecasting.md
      - zoo.md
  - Testing a model:
      - command.md
      - compare.md
      - analysis.md
      - benchmark.md
  - Noise and devices:
      - hardware.md
      - backends.md
      - mitigation.md
  - Large jobs:
      - wide.md
      - wide-methods.md
      - gpu.md
      - clusters.md
  - Other libraries:
      - migrating.md
      - pennylane.md
      - qiskit.md
      - formats.md
  - Reference:
      - performance.md
      - accuracy.md
      - limits.md
      - model-files.md
      - architecture.md
      - api.md
