"""Installs ExecuTorch with an AOTInductor delegate built for this machine.

The command line is the public interface; the modules of this package are not.
"""

__version__ = "0.1.0"
