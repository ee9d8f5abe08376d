site_name: finchlite
site_description: An array compiler for NumPy programs, einsums and loops over dense and sparse tensors
site_dir: build/site
strict: true
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/
validation:
  anchors: warn

theme:
  name: mkdocs
  color_mode: auto
  user_color_mode_toggle: true
  navigation_depth: 3

# Links then work from a folder too. Searching needs a server, such as `mkdocs serve`.
use_directory_urls: false

nav:
  - Tutorial: index.md
  - Guide:
      - choosing.md
      - jit.md
      - arrays.md
      - notation.md
      - formats.md
      - gradients.md
      - precision.md
      - models.md
      - files.md
      - inspection.md
      - interop.md
  - Look-up:
      - reference.md
      - terms.md
      - performance.md
      - reliability.md
      - platforms.md
  - Internals:
      - backends.md
      - architecture.md
