exports_files([
    "VERSION",
    "pyproject.toml",
])
