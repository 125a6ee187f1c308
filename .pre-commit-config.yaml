# The same tools as `nox -s lint`, which pins the same versions; a test holds the two together.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: python
        additional_dependencies: ["ruff==0.17.*"]
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: python
        additional_dependencies: ["ruff==0.17.*"]
        types_or: [python, pyi]
      - id: clang-format
        name: clang-format
        entry: clang-format -i
        language: python
        additional_dependencies: ["clang-format==23.1.*"]
        files: \.(cpp|cu|cuh|h)$
      - id: gersemi
        name: gersemi
        entry: gersemi --in-place
        language: python
        additional_dependencies: ["gersemi==0.29.*"]
        files: (CMakeLists\.txt|\.cmake(\.in)?)$
