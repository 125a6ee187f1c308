buildkit_find_python_package(nanobind_folder nanobind REQUIRED)
find_package(nanobind CONFIG REQUIRED PATHS "${nanobind_folder}/cmake" NO_DEFAULT_PATH)

# Its own domain keeps our exception translator away from other nanobind extensions.
nanobind_add_module(_native NB_SUPPRESS_WARNINGS NB_DOMAIN executorch_aoti bindings.cpp engine_bindings.cpp)
target_link_libraries(_native PRIVATE aoti_engine)
if(WIN32)
  # No linker can take back a dllexport, as a version script does on Linux.
  set(header "${CMAKE_CURRENT_SOURCE_DIR}/private_nanobind.h")
  target_compile_options(nanobind-static PUBLIC "$<IF:$<BOOL:${MSVC}>,/FI,-include>${header}")
  target_sources(_native PRIVATE exports.def)
endif()
buildkit_visibility(
  _native
  WITHIN_VIEW //backends/common: //backends/engine: //backends/module: //third_party/...
)
buildkit_visibility(nanobind-static)
aoti_install(_native .)
