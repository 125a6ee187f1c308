buildkit_find_python_package(nanobind_folder nanobind REQUIRED)
find_package(nanobind CONFIG REQUIRED PATHS "${nanobind_folder}/cmake" NO_DEFAULT_PATH)

# Its own domain keeps our exception translator away from other nanobind extensions.
nanobind_add_module(_native NB_SUPPRESS_WARNINGS NB_DOMAIN executorch_aoti bindings.cpp)
target_link_libraries(_native PRIVATE aoti_module)
buildkit_visibility(_native)
buildkit_visibility(nanobind-static)
aoti_install(_native .)
