"""What every folder may use: errors, output, paths and text files. It knows nothing of the job."""
