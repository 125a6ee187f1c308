# Headers alone: each flavour compiles them with its own loop.
buildkit_library(
  aoti_ops
  INTERFACE
  DEPS
  aoti_common
  VISIBILITY
  //backends/host:
  //backends/cuda/backend:
  //backends/cuda/shims:
  WITHIN_VIEW
  //backends/common:
)
