buildkit_library(
  executorch_aoti
  SHARED
  SOURCES
  generation.cpp
  model.cpp
  DEPS
  aoti_engine
  VISIBILITY
  PUBLIC
  WITHIN_VIEW
  //backends/common:
  //backends/engine:
  //backends/module:
)
target_sources(executorch_aoti PUBLIC FILE_SET HEADERS FILES executorch_aoti.h)
aoti_install_public(executorch_aoti)
