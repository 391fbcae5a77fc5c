"""Where the versions of files are kept, and how they are put back."""
