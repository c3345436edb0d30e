filegroup(
    name = "python",
    srcs = glob([
        "kiln/**/*.py",
        "kiln_command/*.py",
    ]),
    visibility = ["//tests:__subpackages__"],
)
