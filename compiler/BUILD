package_group(
    name = "users",
    packages = [
        "//compiler/...",
        "//tests/...",
        "//tools/...",
        "//worker/...",
    ],
)
