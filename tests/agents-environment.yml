# Coding agents and agent libraries, in their makers' builds. ./test --agents installs them into build/agents.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - pip:
      - openai-codex-cli-bin==0.163.0
      - claude-agent-sdk==0.2.205
      - pydantic-ai-slim[openai]==2.85.0
      - langchain-openai==1.8.11
