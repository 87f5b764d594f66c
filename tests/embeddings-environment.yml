# sentence-transformers, on PyTorch with MKL where there is one. ./test --embeddings installs it into
# build/embedding-tools, whose Python also runs bench/embeddings.py.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytorch=2.13=cpu_*
  - pip
  - pip:
      - sentence-transformers==6.3.0
      - transformers==5.27.1
      - gguf==0.19.0
      - pytest==9.2.0
