"""One report over many run folders."""
