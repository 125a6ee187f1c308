"""The folder that scikit-build-core puts on CMAKE_MODULE_PATH, through an entry point."""
