"""The only code that looks at the machine and at package indexes. Every probe has a time limit."""
