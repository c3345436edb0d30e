load("//tools:kiln.bzl", "kiln_library", "kiln_test")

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

kiln_test(
    name = "coordinator_test",
    deps = [":coordinator"],
)
