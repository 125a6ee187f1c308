"""The values that pass between the stages, the tables that they follow, and their files."""
