# The browser that the web page is tested in. ./test --browser installs it into build/browser.
channels:
  - conda-forge
dependencies:
  - firefox
  - geckodriver
  - gtk3
  - alsa-lib
  - dbus
  - xorg-libxtst
