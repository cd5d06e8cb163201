# ALBERT base v2 (masked)
name: albert
name_or_path: albert/albert-base-v2
