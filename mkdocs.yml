# `make docs` builds this into build/site. Any warning fails the build.
site_name: pycoll
site_description: Fast, checked collective communication for Python on MPI processes
site_dir: build/site
strict: true
use_directory_urls: false
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, pycoll]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the system's fonts, so that nothing is loaded from another host
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - navigation.tabs
    - search.highlight
    - toc.follow
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Dark theme}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Light theme}

extra_css: [style.css]
extra_javascript: [search.js]
hooks: [tools/manual/hooks.py]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search:
      separator: '[\s\-,:=\[\]()"/]+|\.(?!\d)'
  - mkdocstrings:
      custom_templates: tools/manual/templates
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false  # read the sources, so that nothing need be compiled
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
            docstring_section_style: list
            extensions: [tools/manual/untyped.py]
            line_length: 80
            members: false
            show_bases: false
            show_root_toc_entry: false
            show_source: false
            extra:
              receivers:
                Batch: batch
                Communicator: comm
                GhostPlan: plan
                Intracomm: fast
                Pool: pool
                Request: request
                Window: win

nav:
  - Start:
      - Overview: index.md
      - installing.md
      - tutorial.md
      - examples.md
      - speed.md
      - changelog.md
  - How to:
      - porting.md
      - hangs.md
      - slow.md
      - cluster.md
  - Guide:
      - Writing programs:
          - guide.md
          - arrays.md
          - messages.md
          - communicators.md
          - windows.md
          - errors.md
          - ending.md
      - Running programs:
          - launching.md
          - accelerating.md
          - checking.md
          - pool.md
          - testing.md
          - torch.md
          - limits.md
      - Performance:
          - profiling.md
          - timing.md
          - networks.md
          - tuning.md
  - Reference:
      - Contents: reference/index.md
      - reference/communicators.md
      - reference/moving.md
      - reference/reductions.md
      - reference/neighbours.md
      - reference/objects.md
      - reference/messages.md
      - reference/windows.md
      - reference/errors.md
      - reference/programs.md
      - reference/timing.md
      - reference/commands.md
      - reference/variables.md
  - Internals:
      - architecture.md
      - algorithms.md
      - formats.md
      - contributing.md
