load("//tools:kiln.bzl", "kiln_library")

kiln_library(
    name = "coordinator",
    visibility = [
        "//tests:__pkg__",
        "//tools:__subpackages__",
    ],
    deps = [
        "//artifacts:keys",
        "//artifacts:store",
        "//protocol:transport",
    ],
)
