# Keep results in the run folder only
name: none
