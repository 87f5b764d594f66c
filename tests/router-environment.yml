# A router for several servers. ./test --router installs it into build/router.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - pip:
      - smg==1.13.0
