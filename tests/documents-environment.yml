# The programs that write and convert test documents. ./test --documents installs them into build/document-tools.
# conda-forge has no LibreOffice: its tests run where soffice is on the PATH.
channels:
  - conda-forge
dependencies:
  - pandoc
  - poppler
