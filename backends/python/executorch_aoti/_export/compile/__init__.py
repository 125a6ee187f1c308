"""Stage 4: from an ATen module to a library, with AOTInductor."""
