# The shells whose completion is tested beside bash's. ./test --shells installs them into build/shells.
channels:
  - conda-forge
dependencies:
  - zsh
  - fish
