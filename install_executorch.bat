@echo off
rem Runs install_executorch.py with PYTHON_EXECUTABLE, or else the Python on PATH.
setlocal
if not defined PYTHON_EXECUTABLE set "PYTHON_EXECUTABLE=python"
"%PYTHON_EXECUTABLE:"=%" "%~dp0install_executorch.py" %*
exit /b %ERRORLEVEL%
