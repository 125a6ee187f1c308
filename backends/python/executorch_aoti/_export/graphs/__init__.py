"""What the stages share for reading and editing graphs."""
