# Open WebUI, with PyTorch's CPU build in place of the larger one that pip would take. ./test --webui installs it into
# build/webui.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytorch=2.13=cpu_generic*
  - pip
  - pip:
      - open-webui==0.12.4
