"""Every private name of torch, Triton and ExecuTorch that we use, with a file for each concern.

A name that is only used is imported. One that is replaced, or that only some exports need, is a
`patching.Private`. test_private_names.py shows that no other module touches one.
"""
